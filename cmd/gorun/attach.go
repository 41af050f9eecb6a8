package main

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/status"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func attachCommand() *cli.Command {
	return &cli.Command{
		Name: "attach", Usage: "join this terminal to a rank's input and output",
		ArgsUsage: "[JOB] RANK", Description: describeJob, Action: attach,
	}
}

func attach(c *cli.Context) error {
	rank, err := strconv.Atoi(c.Args().Get(max(c.NArg()-1, 0)))
	if err != nil || rank < 0 || c.NArg() > 2 {
		return job.Usagef("usage: gorun attach [JOB] RANK")
	}
	prefix := os.Getenv(env.VarJobID)
	if c.NArg() == 2 {
		prefix = c.Args().First()
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT)
	defer stop()
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGQUIT)
	return status.Attach(ctx, prefix, rank, status.Terminal{
		In: os.Stdin, Out: os.Stdout, Notes: os.Stderr, Interrupts: interrupts,
	})
}
