package main

import (
	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher"
)

func init() {
	register(&cli.Command{
		Name: launcher.NodeAgentCommand, Hidden: true, Usage: "run this node's ranks for the gorun that started it",
		Action: func(c *cli.Context) error { return launcher.RunNodeAgent(c.Context, c.Args().First()) },
	}, &cli.Command{
		Name: launcher.KeeperCommand, Hidden: true, Usage: "start this node's agent, and kill what it leaves behind",
		Action: func(c *cli.Context) error { return launcher.RunKeeper(c.Args().First()) },
	})
}
