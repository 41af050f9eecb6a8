package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/doctor"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func pluginCommands() []*cli.Command {
	return []*cli.Command{{
		Name: "doctor", Usage: "show this machine's devices, which backends can use them, and why others cannot",
		Flags: []cli.Flag{pluginOptionsFlag()}, Action: runDoctor,
	}, {
		Name: "plugin", Usage: "list the backend plugins, check one, or start a new one",
		Subcommands: []*cli.Command{{
			Name: "list", ArgsUsage: "[NAME|PATH]", Action: listPlugins,
			Usage: "list the installed plugins, or all that one declares, without loading a vendor library",
		}, pluginCheckCommand(), pluginNewCommand()},
	}, {Name: checkRankCommand, Hidden: true, SkipFlagParsing: true, Action: runCheckRank}}
}

func runDoctor(c *cli.Context) error {
	if c.NArg() > 0 {
		return job.Usagef("doctor takes no arguments")
	}
	options, err := pluginOptions(c)
	if err != nil {
		return err
	}
	return doctor.Examine(c.Context, os.Stdout, options)
}

func listPlugins(c *cli.Context) error {
	if c.NArg() == 0 {
		return doctor.List(c.Context, os.Stdout)
	}
	path, err := pluginArgument(c)
	if err != nil {
		return err
	}
	return doctor.Show(c.Context, os.Stdout, path)
}

// pluginArgument takes a word without a slash as an installed plugin's name, unless it is named like a plugin's file.
func pluginArgument(c *cli.Context) (string, error) {
	word := c.Args().First()
	if c.NArg() != 1 {
		return "", job.Usagef("%s takes one plugin, after its flags (see %[1]s --help)", c.Command.HelpName)
	}
	if strings.Contains(word, "/") || strings.HasPrefix(word, loader.Prefix) {
		if _, err := os.Stat(word); err != nil {
			return "", job.Errorf(job.ExitNotFound,
				"%w: give the path of a plugin, or a name from gorun plugin list", err)
		}
		return filepath.Abs(word)
	}
	path, err := loader.Find(word, os.Getenv)
	if err != nil {
		return "", job.Errorf(job.ExitNotFound, "%w", err)
	}
	return path, nil
}

func pluginOptionsFlag() cli.Flag {
	const usage = "give the backend an option, as `KEY=VALUE`"
	return &cli.StringSliceFlag{Name: "backend-opt", Usage: usage, KeepSpace: true}
}

func pluginOptions(c *cli.Context) (map[string]string, error) {
	options := map[string]string{}
	for _, pair := range c.StringSlice("backend-opt") {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return nil, job.Usagef("--backend-opt %q: want KEY=VALUE", pair)
		}
		options[key] = value
	}
	return options, nil
}
