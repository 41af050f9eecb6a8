// Scale measures how a job's start-up time and its coordinator's memory grow
// with the number of agents. It prints a Markdown table.
//
// The hosts are called n1, n2 and so on, as in test/bed. By default a local
// shell stands in for each login, which leaves gorun's own cost. With -simulated,
// one small process stands in for each login, agent and its ranks, so that a
// thousand nodes fit on one machine.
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

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"
)

const (
	// noise is the share by which -check lets growth exceed that of the agents.
	noise = 0.25
	// mostMebibytes is what -check allows the coordinator.
	mostMebibytes = 256
)

// localLogin ignores the host, and runs the command here.
const localLogin = `sh -c 'exec "$1"'`

type options struct {
	gorun, rsh, simulated       string
	fewest, most, ranks, rounds int
	fanout                      int
	check                       bool
}

// sample is one job.
type sample struct {
	// seconds is the time until its last rank has started.
	seconds float64
	// The coordinator's CPU time and traffic run until all ranks have also exchanged their addresses, if they do.
	cpuSeconds, trafficMebibytes float64
	// mebibytes is the peak of the coordinator's memory.
	mebibytes float64
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("scale: ")
	var o options
	flag.StringVar(&o.gorun, "gorun", "bin/gorun", "the launcher")
	flag.StringVar(&o.rsh, "rsh", localLogin, "login `command`; give ssh inside test/bed/bed --nodes 64")
	flag.StringVar(&o.simulated, "simulated", "", "`program` from launcher/internal/simulated/ssh, in place of -rsh")
	flag.IntVar(&o.fewest, "fewest", 8, "agents in the smallest job; each next job has twice as many")
	flag.IntVar(&o.most, "most", 64, "most agents in a job")
	flag.IntVar(&o.ranks, "ranks", 16, "ranks an agent")
	flag.IntVar(&o.rounds, "rounds", 5, "jobs of each size, of which the median counts")
	flag.IntVar(&o.fanout, "fanout", 64, "gorun's --fanout")
	flag.BoolVar(&o.check, "check", false,
		"fail if time or memory grows over a quarter faster than the agents, or the coordinator needs 256 MiB")
	flag.Parse()
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	if min(o.fewest, o.ranks, o.rounds, o.fanout) < 1 || o.most < 2*o.fewest || flag.NArg() > 0 {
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
	kind := "agents"
	if o.simulated != "" {
		kind = "simulated agents"
	}
	fmt.Printf("| %s | ranks | start-up | coordinator's CPU time | its traffic | its peak memory |\n"+
		"|--:|--:|--:|--:|--:|--:|\n", kind)
	for i, agents := range sizes {
		s := median(samples[i])
		fmt.Printf("| %d | %d | %.0f ms | %.0f ms | %.1f MiB | %.1f MiB |\n",
			agents, agents*o.ranks, s.seconds*1e3, s.cpuSeconds*1e3, s.trafficMebibytes, s.mebibytes)
	}
	first, last := median(samples[0]), median(samples[len(sizes)-1])
	agents := float64(sizes[len(sizes)-1] / sizes[0])
	startUp, memory := last.seconds/first.seconds, last.mebibytes/first.mebibytes
	fmt.Printf("\n%.0f times the %s take %.1f times as long to start, and %.1f times the memory.\n",
		agents, kind, startUp, memory)
	if o.check && max(startUp, memory) > agents*(1+noise) {
		return errors.New("growth is worse than linear")
	}
	if o.check && last.mebibytes >= mostMebibytes {
		return fmt.Errorf("the coordinator needs %d MiB or more", mostMebibytes)
	}
	return nil
}

// median takes each figure's by itself.
func median(samples []sample) sample {
	middle := func(figure func(sample) float64) float64 {
		var values []float64
		for _, s := range samples {
			values = append(values, figure(s))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	return sample{
		seconds:          middle(func(s sample) float64 { return s.seconds }),
		cpuSeconds:       middle(func(s sample) float64 { return s.cpuSeconds }),
		trafficMebibytes: middle(func(s sample) float64 { return s.trafficMebibytes }),
		mebibytes:        middle(func(s sample) float64 { return s.mebibytes }),
	}
}

// measure starts a job whose ranks print their number and wait, and then stops it.
func measure(o options, agents int) (sample, error) {
	ctx, stop := context.WithTimeout(context.Background(), 3*time.Minute)
	defer stop()
	reach := []string{"--rsh", o.rsh}
	if o.simulated != "" {
		reach = []string{"--rsh", shellquote.Join(o.simulated), "--interface", "lo"}
	}
	cmd := exec.CommandContext(ctx, o.gorun, append(reach,
		"--fanout", strconv.Itoa(o.fanout), "-H", fmt.Sprintf("n[1-%d]:%d", agents, o.ranks),
		"sh", "-c", "echo started $GORUN_RANK; echo joined $GORUN_RANK; exec sleep 600")...)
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
	var s sample
	ranks, heard := agents*o.ranks, map[string]map[string]bool{"started": {}, "joined": {}}
	for lines := bufio.NewScanner(output); len(heard["joined"]) < ranks && lines.Scan(); {
		word, rank, _ := strings.Cut(lines.Text(), " ")
		if heard[word] != nil {
			heard[word][rank] = true
		}
		if word == "started" {
			s.seconds = time.Since(began).Seconds()
		}
	}
	s.cpuSeconds, s.trafficMebibytes, err = usage(cmd.Process.Pid)
	stop()
	ended := cmd.Wait()
	if min(len(heard["started"]), len(heard["joined"])) < ranks {
		return s, fmt.Errorf("only %d ranks started, and %d joined: %w\n%s",
			len(heard["started"]), len(heard["joined"]), ended, &messages)
	}
	// This covers the job's end too. It is the peak of the largest process, which is the coordinator.
	s.mebibytes = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	return s, err
}

// usage reads a process's own CPU time, and how much it has read and written.
func usage(pid int) (cpuSeconds, mebibytes float64, err error) {
	// The CPU clock of another process, as clock_getcpuclockid makes it.
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent); err != nil {
		return 0, 0, fmt.Errorf("read the coordinator's CPU time: %w", err)
	}
	counts, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/io")
	if err != nil {
		return 0, 0, err
	}
	var read, written float64
	_, err = fmt.Sscanf(string(counts), "rchar: %f\nwchar: %f", &read, &written)
	return time.Duration(spent.Nano()).Seconds(), (read + written) / (1 << 20), err
}
