package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/backendtest/conformance"
)

// checkRankCommand is what the ranks of plugin check run.
const checkRankCommand = "plugin-check-rank"

func pluginCheckCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "run a plugin through real ranks on this node, and print what holds",
		ArgsUsage: "PATH|NAME",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "np", Aliases: []string{"n"}, Usage: "start `N` ranks",
				DefaultText: "one a device, from 2 to 4; 3 without devices"},
			switchFlag("share-devices", "let several ranks use one device"),
			pluginOptionsFlag(),
			&cli.StringFlag{Name: "stream-policy", Value: string(env.PolicyAuto),
				Usage: "run under this stream `POLICY`"},
			&cli.StringFlag{Name: "only", Usage: "run the checks whose names match `REGEXP`"},
			&cli.StringFlag{Name: "timeout", Value: conformance.DefaultTimeout.String(),
				Usage: "call a case hung after `DURATION`"},
		},
		Action: checkPlugin,
	}
}

func checkPlugin(c *cli.Context) error {
	path, err := pluginArgument(c)
	if err != nil {
		return err
	}
	options, err := pluginOptions(c)
	if err != nil {
		return err
	}
	timeout, err := env.ParseDuration(c.String("timeout"))
	if err != nil || timeout == 0 {
		return job.Usagef("--timeout %q: want a duration above 0, such as 30s", c.String("timeout"))
	}
	only, err := regexp.Compile(c.String("only"))
	if err != nil || !slices.ContainsFunc(conformance.Names(), only.MatchString) {
		return job.Usagef("--only %q: want a regular expression that matches some of: %s",
			c.String("only"), strings.Join(conformance.Names(), "; "))
	}
	if c.IsSet("np") && (c.Int("np") < 1 || c.Int("np") > job.MaxRanksPerNode) {
		return job.Usagef("-np %d: want 1 to %d ranks", c.Int("np"), job.MaxRanksPerNode)
	}
	report, _ := loader.Inspect(c.Context, path, loader.Query{Probe: true, Options: options}) // Unusable tells
	if err := report.Unusable(); err != nil {
		return job.Errorf(1, "%w", err)
	}
	scratch, err := os.MkdirTemp("", "gorun-check-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a writable folder", err)
	}
	defer os.RemoveAll(scratch)
	if err := putFirstOnPluginPath(path, report.Name, scratch); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}

	ranks := strconv.Itoa(checkRanks(c, report.Description))
	args := []string{"gorun", "-np", ranks, "-H", "localhost:" + ranks, "--mpi", "none", "--backend", report.Name,
		"--placement", string(env.PlacementPlugin), "--stream-policy", c.String("stream-policy")}
	if c.Bool("share-devices") {
		args = append(args, "--share-devices")
	}
	for key, value := range options {
		args = append(args, "--backend-opt", key+"="+value)
	}
	// The outcome travels by a file, since a rank that exits with it would be reported as a fault.
	passed := filepath.Join(scratch, "passed")
	args = append(args, self, checkRankCommand, timeout.String(), only.String(), passed)
	if err := launch(append(args, checkHeading(path, ranks, report))); err != nil {
		return err
	}
	if _, err := os.Stat(passed); err != nil {
		return job.Exit(1)
	}
	return nil
}

func checkRanks(c *cli.Context, d backend.Description) int {
	switch {
	case c.IsSet("np"):
		return c.Int("np")
	case len(d.Devices) == 0:
		return 3
	}
	return min(max(len(d.Devices), 2), 4)
}

func checkHeading(path, ranks string, report loader.Report) string {
	heading := fmt.Sprintf("%s, -np %s", path, ranks)
	if devices := report.Description.Devices; len(devices) > 0 {
		heading += fmt.Sprintf(", %d x %s", len(devices), devices[0].Model)
	}
	for _, library := range report.Status.Libraries {
		heading += fmt.Sprintf("\n%s, %s", strings.TrimSpace(library.Name+" "+library.Version), library.Path)
	}
	return heading
}

// putFirstOnPluginPath makes the job find this file under name, if need be through a link in scratch.
func putFirstOnPluginPath(path, name, scratch string) error {
	dir, file := filepath.Split(path)
	if file != loader.Prefix+name || strings.ContainsRune(dir, os.PathListSeparator) {
		if err := os.Symlink(path, filepath.Join(scratch, loader.Prefix+name)); err != nil {
			return err
		}
		dir = scratch
	}
	return os.Setenv(env.VarPluginPath, dir+string(os.PathListSeparator)+os.Getenv(env.VarPluginPath))
}

// runCheckRank takes the time limit, --only, the file to create on success, and the table's heading.
func runCheckRank(c *cli.Context) error {
	timeout, timeoutErr := time.ParseDuration(c.Args().Get(0))
	only, onlyErr := regexp.Compile(c.Args().Get(1))
	options := conformance.Options{Timeout: timeout, Only: only, Output: os.Stdout}
	if timeoutErr != nil || onlyErr != nil || c.NArg() != 4 {
		return job.Usagef("this command is internal: use gorun plugin check")
	}
	isFirst := os.Getenv(env.VarRank) == "0"
	if isFirst {
		fmt.Println(c.Args().Get(3))
	}
	if failures, err := conformance.Run(c.Context, os.Getenv, options); err != nil || len(failures) > 0 || !isFirst {
		return err
	}
	return os.WriteFile(c.Args().Get(2), nil, 0o600)
}
