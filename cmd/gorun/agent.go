package main

import (
	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher"
)

// agentCommands are the processes that gorun itself starts on each node.
func agentCommands() []*cli.Command {
	return []*cli.Command{{
		Name: launcher.AgentCommand, Hidden: true, Usage: "serve the gorun that started it through ssh or srun",
		Action: func(c *cli.Context) error { return launcher.RunRemote(c.Context, c.Args().First()) },
	}, {
		Name: launcher.NodeAgentCommand, Hidden: true, Usage: "run this node's ranks for the gorun that started it",
		Action: func(c *cli.Context) error { return launcher.RunNodeAgent(c.Context, c.Args().First()) },
	}, {
		Name: launcher.KeeperCommand, Hidden: true, Usage: "start this node's agent, and kill what it leaves behind",
		Action: func(c *cli.Context) error { return launcher.RunKeeper(c.Args().First()) },
	}}
}
