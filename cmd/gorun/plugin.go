package main

import (
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/internal/doctor"
	"github.com/gorun-hpc/gorun/internal/job"
)

func init() {
	register(&cli.Command{
		Name:        "plugin",
		Usage:       "list the backend plugins, or check one",
		Subcommands: []*cli.Command{pluginListCommand()},
	})
}

func pluginListCommand() *cli.Command {
	return &cli.Command{
		Name:  "list",
		Usage: "list the installed plugins, without loading a vendor library",
		Action: func(c *cli.Context) error {
			if c.NArg() > 0 {
				return job.Usagef("plugin list takes no arguments")
			}
			return doctor.List(c.Context, os.Stdout)
		},
	}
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
