package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// subcommands is sorted by name.
var subcommands []*cli.Command

// register adds subcommands. Each one's file calls it from init. An action's
// error is printed after "gorun: ", and sets the exit code by [job.ExitCode].
func register(commands ...*cli.Command) {
	for _, command := range commands {
		reportUsageErrors(command)
	}
	subcommands = append(subcommands, commands...)
	slices.SortFunc(subcommands, func(a, b *cli.Command) int { return strings.Compare(a.Name, b.Name) })
}

// reportUsageErrors makes a bad flag, or a missing second word, exit with the usage code.
func reportUsageErrors(command *cli.Command) {
	command.HideHelpCommand = true
	command.OnUsageError = func(c *cli.Context, err error, _ bool) error {
		return job.Usagef("%w (see %s --help)", err, c.Command.HelpName)
	}
	var names []string
	for _, child := range command.Subcommands {
		reportUsageErrors(child)
		names = append(names, child.Name)
	}
	if command.Action == nil {
		command.Action = func(*cli.Context) error {
			return job.Usagef("%s needs one of: %s", command.Name, strings.Join(names, ", "))
		}
	}
}

// isSubcommand leaves "mpirun ps" its meaning. The hidden commands, which gorun itself calls, work under any name.
func isSubcommand(calledAs, word string) bool {
	return slices.ContainsFunc(subcommands, func(c *cli.Command) bool {
		return c.HasName(word) && (c.Hidden || cmdline.StyleOfName(calledAs) != job.StyleMpirun)
	})
}

func runSubcommand(args []string) error {
	app := &cli.App{
		Name: "gorun", HelpName: "gorun", Commands: subcommands,
		HideHelpCommand: true, DisableSliceFlagSeparator: true,
		ExitErrHandler: func(*cli.Context, error) {}, // main exits
	}
	return app.Run(args)
}
