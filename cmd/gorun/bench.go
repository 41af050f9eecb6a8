package main

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/internal/bench"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// benchRankCommand is what the ranks of bench run, unless they need linkedBench.
	benchRankCommand = "bench-rank"
	linkedBench      = "gorun-bench"
)

func benchCommands() []*cli.Command {
	return []*cli.Command{{
		Name: "bench", Usage: "time and check a collective over a range of sizes",
		SkipFlagParsing: true, HideHelp: true, Action: runBench,
	}, {Name: benchRankCommand, Hidden: true, SkipFlagParsing: true, Action: runBenchRank}}
}

func runBenchRank(c *cli.Context) error {
	options, _, _, err := bench.Parse(c.Args().Slice())
	if err == nil {
		err = bench.Run(c.Context, options)
	}
	if err != nil {
		return job.Errorf(1, "bench: %w", err)
	}
	return nil
}

func runBench(c *cli.Context) error {
	options, own, others, err := bench.Parse(c.Args().Slice())
	if errors.Is(err, flag.ErrHelp) {
		return show(bench.Help)
	} else if err != nil {
		return job.Usagef("bench: %w (see gorun bench --help)", err)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	flags := slices.Concat([]string{"gorun", "--mpi", "none"}, others)
	spec, err := parseJob(cmdline.Parse, append(flags, self))
	switch {
	case err != nil:
		return err
	case len(spec.Programs) != 1 || len(spec.Programs[0].Args) != 1:
		return job.Usagef("bench takes flags only, and prints to standard output (see gorun bench --help)")
	}
	// Without -np, only the ranks know how many they are.
	if ranks := spec.Programs[0].Ranks; ranks > 0 {
		if err := options.CheckRoot(ranks); err != nil {
			return job.Usagef("bench: %w", err)
		}
	}
	switch {
	case options.Overlap && spec.Collectives.Backend != "auto" && spec.Collectives.Backend != "":
		own = append([]string{"--backends", spec.Collectives.Backend}, own...)
	case !options.Overlap && (spec.Collectives.Placement != env.PlacementRank || spec.Collectives.Backend == "shm"):
		return launch(slices.Concat(flags, []string{self, benchRankCommand}, own))
	}
	for _, dir := range loader.Dirs(os.Getenv) {
		path := filepath.Join(dir, linkedBench)
		if _, err := os.Stat(path); err == nil {
			return launch(slices.Concat(flags, []string{path}, own))
		}
	}
	return job.Errorf(job.ExitNotFound,
		"rank placement and --overlap need %s beside the plugins: build it with make", linkedBench)
}
