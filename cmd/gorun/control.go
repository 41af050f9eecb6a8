package main

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/status"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
)

func controlCommands() []*cli.Command {
	return []*cli.Command{attachCommand(), {
		Name: "restart", Usage: "start a job's ranks again, without using a restart",
		ArgsUsage: "[JOB]", Description: describeJob,
		Action: func(c *cli.Context) error {
			_, err := controlJob(c, agentapi.ActionRestart)
			return err
		},
	}, {
		Name: "stop", Usage: "end a job as SIGTERM would, and wait for it",
		ArgsUsage: "[JOB]", Description: describeJob,
		Action: func(c *cli.Context) error {
			id, err := controlJob(c, agentapi.ActionStop)
			if err == nil && id != os.Getenv(env.VarJobID) { // a job waits for its own processes
				status.AwaitEnd(id)
			}
			return err
		},
	}}
}

func controlJob(c *cli.Context, action agentapi.Action) (id string, err error) {
	prefix, err := jobArgument(c)
	if err != nil {
		return "", err
	}
	return status.Control(c.Context, prefix, action)
}
