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

func init() {
	register(&cli.Command{
		Name:        "plugin",
		Usage:       "list the backend plugins, or check one",
		Subcommands: []*cli.Command{pluginListCommand(), pluginCheckCommand()},
	})
}

func pluginListCommand() *cli.Command {
	return &cli.Command{
		Name:      "list",
		Usage:     "list the installed plugins, or all that one declares, without loading a vendor library",
		ArgsUsage: "[NAME|PATH]",
		Action: func(c *cli.Context) error {
			if c.NArg() == 0 {
				return doctor.List(c.Context, os.Stdout)
			}
			path, err := pluginArgument(c)
			if err != nil {
				return err
			}
			return doctor.Show(c.Context, os.Stdout, path)
		},
	}
}

// pluginArgument takes a word without a slash as an installed plugin's name, unless it is a file that is named like one.
func pluginArgument(c *cli.Context) (string, error) {
	word := c.Args().First()
	if c.NArg() != 1 {
		return "", job.Usagef("%s takes one plugin, after its flags (see %[1]s --help)", c.Command.HelpName)
	}
	if strings.Contains(word, "/") || strings.HasPrefix(word, loader.Prefix) {
		if _, err := os.Stat(word); err != nil {
			return "", job.Errorf(job.ExitNotFound, "%w: give the path of a plugin, or a name from gorun plugin list", err)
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
	return &cli.StringSliceFlag{Name: "backend-opt", Usage: "give the backend an option, as `KEY=VALUE`", KeepSpace: true}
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
