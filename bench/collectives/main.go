// Collectives compares gorun's host collectives with Open MPI, MPICH and Gloo.
// The programs take turns, and each checks its own results. It prints Markdown
// tables. Run it from the repository's top, through make bench-collectives.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"
)

// options holds the command line.
type options struct {
	suites, operations []string
	sizes              []int
	rounds             int
	budget             time.Duration
	json               string
	check              bool
	gorun, worker      string
	peers, work        string
	hosts              []string
	network            string
	gorunArgs, mpiArgs []string
}

func parseFlags() (o options) {
	list := func(name, usage string, into *[]string) {
		flag.Func(name, usage, func(text string) error { *into = strings.Split(text, ","); return nil })
	}
	words := func(name, usage string, into *[]string) {
		flag.Func(name, usage, func(text string) (err error) { *into, err = shellquote.Split(text); return err })
	}
	list("suites", "`list` of pair, crowd and nodes (default: all; nodes only with -hosts)", &o.suites)
	list("operations", "`list` of allreduce, allgather, reducescatter, broadcast and sendrecv (default: all)", &o.operations)
	o.sizes = []int{8, 128, 1 << 10, 8 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20}
	flag.Func("sizes", "`list` of bytes a rank (default: ten from 8 to 64 MiB)", func(text string) error {
		o.sizes = nil
		for field := range strings.SplitSeq(text, ",") {
			size, err := strconv.Atoi(field)
			if err != nil || size < 4 || size%4 != 0 || size > 1<<30 {
				return fmt.Errorf("%q is not a multiple of 4 from 4 to 1 GiB", field)
			}
			o.sizes = append(o.sizes, size)
		}
		return nil
	})
	flag.IntVar(&o.rounds, "rounds", 3, "how often each program runs")
	flag.DurationVar(&o.budget, "time", 30*time.Millisecond, "time for one size in one run")
	flag.StringVar(&o.json, "json", "", "also write the results to this `file`")
	flag.BoolVar(&o.check, "check", false, "fail if a target is missed or a peer is absent")
	flag.StringVar(&o.gorun, "gorun", "bin/gorun", "the launcher")
	flag.StringVar(&o.worker, "worker", "build/bench/collectives-worker", "./worker, built")
	flag.StringVar(&o.peers, "peers", "build/peers", "`folder` with the conda environments ompi5, mpich5 and torch")
	flag.StringVar(&o.work, "work", "build/bench", "`folder` for the peers' programs, which the hosts must share")
	list("hosts", "`list` of two hosts for the nodes suite", &o.hosts)
	flag.StringVar(&o.network, "interface", "", "network interface between the hosts")
	words("gorun-args", "more `arguments` for gorun in the nodes suite", &o.gorunArgs)
	words("mpirun-args", "more `arguments` for Open MPI in the nodes suite", &o.mpiArgs)
	flag.Parse()
	return o
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("collectives: ")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, parseFlags())
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options) error {
	if o.rounds < 1 || flag.NArg() > 0 {
		return errors.New("it takes flags only, and at least one round: see -help")
	}
	suites, absent, err := prepare(ctx, o)
	if err != nil {
		return err
	}
	r := report{Machine: describeMachine(), Rounds: o.rounds, Absent: absent}
	for _, s := range suites {
		times := samples{}
		for round := range o.rounds {
			log.Printf("%s: round %d of %d", s.name, round+1, o.rounds)
			for i := range s.programs {
				// No program is always first.
				if err := s.programs[(i+round)%len(s.programs)].run(ctx, o, times); err != nil {
					return err
				}
			}
		}
		for _, c := range s.comparisons {
			r.Tables = append(r.Tables, c.tabulate(s, o.sizes, times))
		}
	}
	fmt.Print(r.markdown())
	if o.json != "" {
		text, err := json.MarshalIndent(r, "", "  ")
		if err = errors.Join(err, os.WriteFile(o.json, append(text, '\n'), 0o644)); err != nil {
			return err
		}
	}
	if o.check && (len(absent) > 0 || slices.ContainsFunc(r.Tables, func(t table) bool { return !t.Met })) {
		return errors.New("a target was missed, or a peer is absent")
	}
	return nil
}

// samples holds each round's microseconds.
type samples map[sampleKey][]float64

type sampleKey struct{ program, caseName string }

func caseName(operation string, size int) string { return fmt.Sprintf("%s:%d", operation, size) }

// runLimit ends a program that hangs.
const runLimit = 5 * time.Minute

// run runs the program once, and adds its results to times.
func (p program) run(ctx context.Context, o options, times samples) error {
	var cases []string
	for _, operation := range p.operations {
		for _, size := range o.sizes {
			cases = append(cases, caseName(operation, size))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	argv := p.command(append([]string{fmt.Sprint(o.budget.Seconds() * 1e3)}, cases...))
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), p.environ...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	output, err := cmd.CombinedOutput()
	if err == nil {
		err = times.add(p.name, cases, string(output))
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s\n%s", p.name, err, shellquote.Join(argv...), output)
	}
	return nil
}

// add reads a program's output, which must have a result for each case.
func (s samples) add(program string, cases []string, output string) error {
	results := map[string]float64{}
	for line := range strings.Lines(output) {
		var name string
		var micros float64
		if _, err := fmt.Sscanf(line, "result %s %g", &name, &micros); err == nil {
			results[name] = micros
		}
	}
	for _, name := range cases {
		if results[name] <= 0 {
			return fmt.Errorf("no result for %s", name)
		}
		s[sampleKey{program, name}] = append(s[sampleKey{program, name}], results[name])
	}
	return nil
}
