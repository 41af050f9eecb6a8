package main

import (
	"cmp"
	"encoding/json"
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
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/backendtest/conformance"
)

// checkRankCommand is what the ranks of plugin check run.
const checkRankCommand = "plugin-check-rank"

func pluginCheckCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "run a plugin through real ranks, and print what holds",
		ArgsUsage: "PATH|NAME",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "np", Aliases: []string{"n"}, Usage: "start `N` ranks",
				DefaultText: "one a device, from 2 to 4; 3 without devices; with hosts, as for a job"},
			&cli.StringFlag{Name: "host", Aliases: []string{"H"}, Usage: "run on these `HOSTS`, as in a:2,b:2"},
			&cli.StringFlag{Name: "hostfile", Usage: "run on the hosts in `FILE`"},
			&cli.StringFlag{Name: "rsh", Usage: "reach the hosts with `COMMAND`", DefaultText: "ssh"},
			switchFlag("share-devices", "let several ranks use one device"),
			pluginOptionsFlag(),
			&cli.StringFlag{Name: "stream-policy", Value: string(env.PolicyAuto),
				Usage: "run under this stream `POLICY`"},
			&cli.StringFlag{Name: "only", Usage: "run the checks whose names match `REGEXP`"},
			&cli.StringFlag{Name: "timeout", Value: conformance.DefaultTimeout.String(),
				Usage: "call a case hung after `DURATION`"},
			switchFlag("json", "print JSON in place of text"),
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
	// With hosts, this machine need have no device, and the job probes the plugin on each of them.
	elsewhere := c.IsSet("host") || c.IsSet("hostfile")
	report, err := loader.Inspect(c.Context, path, loader.Query{Probe: !elsewhere, Options: options})
	if !elsewhere {
		err = report.Unusable()
	}
	if err != nil {
		return job.Errorf(1, "%w", err)
	}
	scratch, err := os.MkdirTemp("", "gorun-check-")
	if err != nil {
		return fmt.Errorf("%w: set TMPDIR to a writable folder", err)
	}
	defer os.RemoveAll(scratch)
	if err := putFirstOnPluginPath(path, report.Name, scratch, elsewhere); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	outcome := newCheckOutcome(path, report, c.Bool("json"))
	args := slices.Concat([]string{"gorun"}, checkJobFlags(c, report, elsewhere),
		[]string{self, checkRankCommand, timeout.String(), only.String(), path})
	spec, err := parseJob(cmdline.Parse, args)
	if err != nil {
		return err
	}
	supervisor := newSupervisor(nil)
	j := &launcher.Job{Spec: spec, Stdout: outcome, Stderr: os.Stderr, Subreaper: true, Gorun: "/proc/self/exe"}
	running, err := j.Start(c.Context)
	if err != nil {
		return err
	}
	exit := supervisor.wait(running) // which has printed the cause
	_, cause := running.Wait()
	verdict := outcome.end(cause)
	return cmp.Or(exit, verdict)
}

func checkJobFlags(c *cli.Context, report loader.Report, elsewhere bool) []string {
	flags := []string{"--mpi", "none", "--backend", report.Name,
		"--placement", string(env.PlacementPlugin), "--stream-policy", c.String("stream-policy")}
	ranks := strconv.Itoa(checkRanks(c, report.Description))
	if !elsewhere {
		flags = append(flags, "-np", ranks, "-H", "localhost:"+ranks)
	} else if c.IsSet("np") {
		flags = append(flags, "-np", ranks)
	}
	for name, flag := range map[string]string{"host": "-H", "hostfile": "--hostfile", "rsh": "--rsh"} {
		if c.IsSet(name) {
			flags = append(flags, flag, c.String(name))
		}
	}
	if c.Bool("share-devices") {
		flags = append(flags, "--share-devices")
	}
	for _, pair := range c.StringSlice("backend-opt") {
		flags = append(flags, "--backend-opt", pair)
	}
	return flags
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

// putFirstOnPluginPath makes the job find this file under name, if need be through a link in scratch.
func putFirstOnPluginPath(path, name, scratch string, elsewhere bool) error {
	dir, file := filepath.Split(path)
	if file != loader.Prefix+name || strings.ContainsRune(dir, os.PathListSeparator) {
		if elsewhere {
			return job.Usagef("other hosts cannot find the plugin at %s: name it %s, in a folder without a colon",
				path, loader.Prefix+name)
		}
		if err := os.Symlink(path, filepath.Join(scratch, loader.Prefix+name)); err != nil {
			return err
		}
		dir = scratch
	}
	return os.Setenv(env.VarPluginPath, dir+string(os.PathListSeparator)+os.Getenv(env.VarPluginPath))
}

// runCheckRank takes the time limit, --only and the plugin's path. Rank 0 prints a checkMessage for each check.
// A rank that exited with the outcome would be reported as a fault.
func runCheckRank(c *cli.Context) error {
	timeout, timeoutErr := time.ParseDuration(c.Args().Get(0))
	only, onlyErr := regexp.Compile(c.Args().Get(1))
	place, placeErr := env.Read(os.Getenv)
	if timeoutErr != nil || onlyErr != nil || placeErr != nil || c.NArg() != 3 {
		return job.Usagef("this command is internal: use gorun plugin check")
	}
	if _, err := os.Stat(c.Args().Get(2)); err != nil { // or another plugin of that name would be checked
		return job.Errorf(job.ExitNotFound, "%w: put the plugin at the same path on every host", err)
	}
	return conformance.Run(c.Context, os.Getenv, conformance.Options{Timeout: timeout, Only: only,
		Report: func(result conformance.Result) {
			// It fails only when nobody reads.
			_ = json.NewEncoder(os.Stdout).Encode(checkMessage{Ranks: place.Size, Result: result})
		}})
}
