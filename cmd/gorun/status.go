package main

import (
	"cmp"
	"encoding/json"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/status"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func statusCommands() []*cli.Command {
	asJSON := func() []cli.Flag { return []cli.Flag{switchFlag("json", "print JSON in place of a table")} }
	return []*cli.Command{{
		Name: "ps", Usage: "list your jobs on this machine", Flags: asJSON(),
		Action: func(c *cli.Context) error {
			if c.NArg() > 0 {
				return job.Usagef("ps takes no arguments " +
					"(to run the program ps in every rank, put a flag such as -np first)")
			}
			jobs, err := status.List(c.Context)
			if err != nil {
				return err
			}
			return printTableOrJSON(c, jobs, status.PrintJobs)
		},
	}, {
		Name: "status", Usage: "show each rank's state and current operation", ArgsUsage: "[JOB]", Flags: asJSON(),
		Description: "JOB is an ID from gorun ps, or its beginning. " +
			"It may be left out inside a rank, or if there is one job.",
		Action: func(c *cli.Context) error {
			if c.NArg() > 1 {
				return job.Usagef("usage: gorun status [--json] [JOB]")
			}
			state, err := status.Status(c.Context, cmp.Or(c.Args().First(), os.Getenv(env.VarJobID)))
			if err != nil {
				return err
			}
			return printTableOrJSON(c, state, status.PrintStatus)
		},
	}}
}

func printTableOrJSON[T any](c *cli.Context, value T, printTable func(io.Writer, T) error) error {
	if !c.Bool("json") {
		return printTable(os.Stdout, value)
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
