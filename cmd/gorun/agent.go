package main

import (
	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher"
)

func init() {
	register(&cli.Command{
		Name: launcher.AgentCommand, Hidden: true, Usage: "serve the gorun that started it through ssh or srun",
		Action: func(c *cli.Context) error { return launcher.RunRemote(c.Context, c.Args().First()) },
	})
}
