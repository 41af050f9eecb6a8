package main

import (
	"errors"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/mapslot"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
)

const mapHelp = `Usage: gorun map [--retries N] [--results FILE] [flags] -- COMMAND [ARGS...] {}

Runs COMMAND once for each line of standard input, with the line in place of {} or
as the last argument. Each slot runs one task at a time, and a task's output is
printed whole when it ends.

  --retries N     run a task that fails again, up to N times
  --results FILE  record each task's outcome, and skip the tasks that the file
                  shows to have succeeded

The other flags are gorun's, such as -np, -N and -H (see gorun --help). Without
them, each node has one slot for each device, or else for each CPU.
`

func mapCommands() []*cli.Command {
	return []*cli.Command{{
		Name: "map", Usage: "run a command for each line of input, over all nodes and devices",
		SkipFlagParsing: true, HideHelp: true, Action: runMap,
	}, {
		Name: agentapi.MapSlotCommand, Hidden: true, SkipFlagParsing: true,
		Action: func(c *cli.Context) error { return mapslot.Run(c.Context, c.Args().Slice()) },
	}}
}

func runMap(c *cli.Context) error {
	spec, err := parseJob(cmdline.ParseMap, append([]string{"gorun"}, c.Args().Slice()...))
	if errors.Is(err, cmdline.ErrHelp) {
		return show(mapHelp)
	}
	return launchParsed(spec, err)
}
