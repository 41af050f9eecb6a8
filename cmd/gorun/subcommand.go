package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// subcommands returns them all, sorted by name.
func subcommands() []*cli.Command {
	all := slices.Concat(
		pluginCommands(), benchCommands(), statusCommands(), controlCommands(), mapCommands(),
		rankCommands(), manualCommands(), shimsCommands())
	for _, command := range all {
		reportUsageErrors(command)
	}
	slices.SortFunc(all, func(a, b *cli.Command) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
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
	return slices.ContainsFunc(subcommands(), func(c *cli.Command) bool {
		return c.HasName(word) && (c.Hidden || cmdline.StyleOfName(calledAs) != job.StyleMpirun)
	})
}

func runSubcommand(args []string) error {
	app := &cli.App{
		Name: "gorun", HelpName: "gorun", Commands: subcommands(),
		HideHelpCommand: true, DisableSliceFlagSeparator: true,
		ExitErrHandler: func(*cli.Context, error) {}, // main exits
	}
	return app.Run(args)
}
