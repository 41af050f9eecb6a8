package main

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/status"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func statusCommands() []*cli.Command {
	asJSON := func() []cli.Flag { return []cli.Flag{switchFlag("json", "print JSON in place of text")} }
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
			return printTextOrJSON(c, jobs, status.PrintJobs)
		},
	}, {
		Name: "status", Usage: "show each rank's state and current operation",
		Flags: append(asJSON(),
			switchFlag("watch", "show it anew each second, until the job ends"),
			switchFlag("full", "give each rank of a large job its own line")),
		ArgsUsage: "[JOB]", Description: describeJob, Action: showStatus,
	}, {
		Name: "stacks", Usage: "show where each rank stands in its program",
		Flags: append(asJSON(),
			switchFlag("threads", "add the ranks' other threads and goroutines"),
			switchFlag("children", "add the ranks' child processes, such as data loaders"),
			switchFlag("full", "show every frame of every stack")),
		ArgsUsage: "[JOB]", Description: describeJob, Action: showStacks,
	}}
}

const describeJob = "JOB is an ID from gorun ps, or its beginning. " +
	"It may be left out inside a rank, or if there is one job."

// jobArgument returns the job that a command names. It also takes the flags that follow JOB, which cli leaves.
func jobArgument(c *cli.Context) (string, error) {
	for _, word := range c.Args().Tail() {
		if !strings.HasPrefix(word, "-") || c.Set(strings.TrimLeft(word, "-"), "true") != nil {
			return "", job.Usagef("usage: gorun %s [FLAGS] [JOB] (see --help)", c.Command.Name)
		}
	}
	return cmp.Or(c.Args().First(), os.Getenv(env.VarJobID)), nil
}

func showStatus(c *cli.Context) error {
	id, err := jobArgument(c)
	if err != nil {
		return err
	}
	show := func(out io.Writer, s agentapi.Status) error { return status.PrintStatus(out, s, c.Bool("full")) }
	if c.Bool("watch") && c.Bool("json") {
		return status.Watch(c.Context, id, os.Stdout, false, printJSON)
	} else if c.Bool("watch") {
		return status.Watch(c.Context, id, os.Stdout, true, show)
	}
	state, err := status.Status(c.Context, id)
	if err != nil {
		return err
	}
	return printTextOrJSON(c, state, show)
}

func showStacks(c *cli.Context) error {
	id, err := jobArgument(c)
	if err != nil {
		return err
	}
	request := agentapi.StacksRequest{Threads: c.Bool("threads"), Children: c.Bool("children")}
	stacks, err := status.Stacks(c.Context, id, request)
	if err != nil {
		return err
	}
	return printTextOrJSON(c, stacks, func(out io.Writer, s status.JobStacks) error {
		return s.Print(out, c.Bool("full"))
	})
}

func printTextOrJSON[T any](c *cli.Context, value T, printText func(io.Writer, T) error) error {
	if c.Bool("json") {
		return printJSON(os.Stdout, value)
	}
	return printText(os.Stdout, value)
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
