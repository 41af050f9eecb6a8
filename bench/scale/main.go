// Scale measures how a job's start-up time and its coordinator's memory grow
// with the number of agents. It prints a Markdown table.
//
// The hosts are called n1, n2 and so on, as in test/bed. By default a local
// shell stands in for each login, which leaves gorun's own cost.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// noise is the share by which -check lets growth exceed that of the agents.
const noise = 0.25

// localLogin ignores the host, and runs the command here.
const localLogin = `sh -c 'exec "$1"'`

type options struct {
	gorun, rsh                  string
	fewest, most, ranks, rounds int
	check                       bool
}

// sample is one job, at the moment when its last rank has printed.
type sample struct {
	seconds    float64
	cpuSeconds float64 // the coordinator's
	mebibytes  float64 // the coordinator's peak
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("scale: ")
	var o options
	flag.StringVar(&o.gorun, "gorun", "bin/gorun", "the launcher")
	flag.StringVar(&o.rsh, "rsh", localLogin, "login `command`; give ssh inside test/bed/bed --nodes 64")
	flag.IntVar(&o.fewest, "fewest", 8, "agents in the smallest job; each next job has twice as many")
	flag.IntVar(&o.most, "most", 64, "most agents in a job")
	flag.IntVar(&o.ranks, "ranks", 16, "ranks an agent")
	flag.IntVar(&o.rounds, "rounds", 5, "jobs of each size, of which the median counts")
	flag.BoolVar(&o.check, "check", false, "fail if time or memory grows over a quarter faster than the agents")
	flag.Parse()
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	if min(o.fewest, o.ranks, o.rounds) < 1 || o.most < 2*o.fewest || flag.NArg() > 0 {
		return errors.New("it takes flags only, with counts above 0 and -most at least twice -fewest: see -help")
	}
	var sizes []int
	for agents := o.fewest; agents <= o.most; agents *= 2 {
		sizes = append(sizes, agents)
	}
	// The sizes take turns, so that a change in the machine's load meets them alike.
	samples := make([][]sample, len(sizes))
	for range o.rounds {
		for i, agents := range sizes {
			s, err := measure(o, agents)
			if err != nil {
				return fmt.Errorf("%d agents: %w", agents, err)
			}
			samples[i] = append(samples[i], s)
		}
	}
	fmt.Println("| agents | ranks | start-up | coordinator's CPU time | coordinator's peak memory |\n" +
		"|--:|--:|--:|--:|--:|")
	for i, agents := range sizes {
		s := median(samples[i])
		fmt.Printf("| %d | %d | %.0f ms | %.0f ms | %.1f MiB |\n",
			agents, agents*o.ranks, s.seconds*1e3, s.cpuSeconds*1e3, s.mebibytes)
	}
	first, last := median(samples[0]), median(samples[len(sizes)-1])
	agents := float64(sizes[len(sizes)-1] / sizes[0])
	startUp, memory := last.seconds/first.seconds, last.mebibytes/first.mebibytes
	fmt.Printf("\n%.0f times the agents take %.1f times as long to start, and %.1f times the memory.\n",
		agents, startUp, memory)
	if o.check && max(startUp, memory) > agents*(1+noise) {
		return errors.New("growth is worse than linear")
	}
	return nil
}

// median takes each figure's by itself.
func median(samples []sample) sample {
	var seconds, cpuSeconds, mebibytes []float64
	for _, s := range samples {
		seconds = append(seconds, s.seconds)
		cpuSeconds = append(cpuSeconds, s.cpuSeconds)
		mebibytes = append(mebibytes, s.mebibytes)
	}
	middle := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	return sample{middle(seconds), middle(cpuSeconds), middle(mebibytes)}
}

// measure starts a job whose ranks print their number and wait, and then stops it.
func measure(o options, agents int) (sample, error) {
	ctx, stop := context.WithTimeout(context.Background(), 3*time.Minute)
	defer stop()
	cmd := exec.CommandContext(ctx, o.gorun, "--rsh", o.rsh, "-H", fmt.Sprintf("n[1-%d]:%d", agents, o.ranks),
		"sh", "-c", "echo $GORUN_RANK; exec sleep 600")
	var messages strings.Builder
	cmd.Stderr, cmd.WaitDelay = &messages, time.Minute
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	output, err := cmd.StdoutPipe()
	if err != nil {
		return sample{}, err
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return sample{}, err
	}
	heard := map[string]bool{}
	for lines := bufio.NewScanner(output); len(heard) < agents*o.ranks && lines.Scan(); {
		heard[lines.Text()] = true
	}
	s := sample{seconds: time.Since(began).Seconds()}
	s.cpuSeconds, s.mebibytes, err = usage(cmd.Process.Pid)
	stop()
	ended := cmd.Wait()
	if len(heard) < agents*o.ranks {
		return s, fmt.Errorf("only %d ranks started: %w\n%s", len(heard), ended, &messages)
	}
	return s, err
}

// usage reads a process's own CPU time and peak memory, without its children's.
func usage(pid int) (cpuSeconds, mebibytes float64, err error) {
	// The CPU clock of another process, as clock_getcpuclockid makes it.
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent); err != nil {
		return 0, 0, fmt.Errorf("read the coordinator's CPU time: %w", err)
	}
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		return 0, 0, err
	}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, err = fmt.Sscan(peak, &kibibytes)
	return time.Duration(spent.Nano()).Seconds(), kibibytes / 1024, err
}
