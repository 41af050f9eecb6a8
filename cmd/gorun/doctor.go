package main

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/doctor"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func init() {
	register(&cli.Command{
		Name:  "doctor",
		Usage: "show this machine's devices, which backends can use them, and why others cannot",
		Flags: []cli.Flag{pluginOptionsFlag()},
		Action: func(c *cli.Context) error {
			if c.NArg() > 0 {
				return job.Usagef("doctor takes no arguments")
			}
			options, err := pluginOptions(c)
			if err != nil {
				return err
			}
			return doctor.Examine(c.Context, os.Stdout, options)
		},
	})
}
