// Command launch compares gorun with the launchers that it replaces: the time
// from launch to exit, the relay of tagged output, and the end of a failed job.
//
// The launchers take turns, every result is checked, and the medians are
// printed as Markdown tables. Run it from the repository's top folder.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

func main() {
	run := compare
	if len(os.Args) > 1 && os.Args[1] == rankCommand {
		run = func() error { return beRank(os.Args[2:]) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "launch:", err)
		os.Exit(1)
	}
}

func compare() error {
	gorun := flag.String("gorun", "bin/gorun", "the gorun to measure")
	peers := flag.String("peers", cmp.Or(os.Getenv("GORUN_PEERS"), "build/peers"),
		"the folder of the peers' conda environments")
	only := flag.String("launchers", "", "a regular expression that picks the peers")
	picked := flag.String("cases", "", "a regular expression that picks the cases")
	rounds := flag.Int("rounds", 21, "the most runs of one launcher in one case")
	budget := flag.Duration("budget", 5*time.Second,
		"the time after which a launcher that has had three runs in a case gets no more")
	lines := flag.Int("lines", 1_600_000, "the lines of the output cases")
	jsonPath := flag.String("json", "", "also write every sample to this file")
	flag.Parse()
	launcherFilter, launcherErr := regexp.Compile(*only)
	caseFilter, caseErr := regexp.Compile(*picked)
	self, selfErr := os.Executable()
	if err := errors.Join(launcherErr, caseErr, selfErr, process.Adopt()); err != nil {
		return err
	}
	if *rounds < 1 || *lines < outputRanks {
		return fmt.Errorf("-rounds must be at least 1, and -lines at least %d", outputRanks)
	}
	launchers, err := findLaunchers(*gorun, *peers, launcherFilter)
	if err != nil {
		return err
	}

	all := results{CPUs: runtime.NumCPU()}
	for _, c := range allCases(self, *lines) {
		if caseFilter.MatchString(c.name) {
			fmt.Fprintln(os.Stderr, "measuring:", c.name)
			result, err := measure(c, launchers, *rounds, *budget)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			all.Cases = append(all.Cases, result)
		}
	}
	all.print(os.Stdout)
	if *jsonPath == "" {
		return nil
	}
	text, err := json.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(*jsonPath, append(text, '\n'), 0o666)
}

// measure lets the launchers take turns at one case.
func measure(c benchCase, launchers []launcher, rounds int, budget time.Duration) (caseResult, error) {
	const leastRounds = 3
	if c.target.against == barePipes {
		launchers = append(slices.Clone(launchers), launcher{name: barePipes})
	}
	result := caseResult{Name: c.name, Series: make([]series, len(launchers))}
	spent := make([]time.Duration, len(launchers))
	for round := range rounds {
		for i, l := range launchers {
			s := &result.Series[i]
			s.Launcher = l.name
			if round >= leastRounds && spent[i] > budget {
				continue
			}
			began := time.Now()
			measured, err := c.run(l)
			spent[i] += time.Since(began)
			switch {
			case err == nil:
				s.add(measured)
			case l.name == gorunName || l.name == barePipes:
				return result, fmt.Errorf("%s: %w", l.name, err)
			default:
				s.Failures = append(s.Failures, err.Error())
			}
		}
	}
	result.judge(c.target)
	return result, nil
}
