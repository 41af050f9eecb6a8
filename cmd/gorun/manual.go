package main

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/version"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
)

func manualCommands() []*cli.Command {
	return []*cli.Command{{
		Name: "man-page", Hidden: true, Usage: "print the man page, for make install",
		Action: func(*cli.Context) error { return show(cmdline.Manual(version.Version, describeSubcommands())) },
	}, {
		Name: cmdline.CompleteCommand, Hidden: true, Usage: "print the candidates for the last word, for a shell",
		SkipFlagParsing: true, HideHelp: true, Action: complete,
	}}
}

func complete(c *cli.Context) error {
	var backends []string
	for _, plugin := range loader.List(os.Getenv) {
		backends = append(backends, plugin.Name)
	}
	var lines strings.Builder
	for _, word := range cmdline.Complete(c.Args().Slice(), describeSubcommands(), backends) {
		lines.WriteString(word + "\n")
	}
	return show(lines.String())
}

// describeSubcommands returns those that help and completion show.
func describeSubcommands() []cmdline.Subcommand {
	var described []cmdline.Subcommand
	for _, c := range subcommands() {
		if !c.Hidden {
			described = append(described, cmdline.Subcommand{Name: c.Name, Summary: c.Usage, Words: wordsAfter(c)})
		}
	}
	return described
}

func wordsAfter(command *cli.Command) []string {
	var words []string
	for _, flag := range command.VisibleFlags() {
		name := flag.Names()[0]
		words = append(words, strings.Repeat("-", min(len(name), 2))+name)
	}
	for _, child := range command.VisibleCommands() {
		words = append(append(words, child.Name), wordsAfter(child)...)
	}
	return words
}
