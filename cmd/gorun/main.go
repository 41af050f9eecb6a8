// Command gorun starts one process per device, on one machine or on many.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func main() {
	err := run(os.Args)
	if _, silent := errors.AsType[job.Exit](err); err != nil && !silent {
		fmt.Fprintln(os.Stderr, "gorun:", err)
	}
	os.Exit(job.ExitCode(err))
}

// run takes the very first word as a subcommand if it names one. Anything else is a job.
func run(args []string) error {
	switch {
	case len(args) < 2:
	case slices.Contains(launcher.AgentCommands(), args[1]):
		return serveAgent(args[1], strings.Join(args[2:], " "))
	case isSubcommand(args[0], args[1]):
		return runSubcommand(args)
	}
	return launch(args)
}

// serveAgent is the life of a process that gorun itself starts on each node.
func serveAgent(command, argument string) error {
	running, err := launcher.ServeAgent(context.Background(), command, argument)
	if running == nil {
		return err
	}
	return newSupervisor(nil).wait(running)
}
