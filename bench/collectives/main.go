// Collectives compares gorun's host collectives with Open MPI, MPICH and Gloo.
// The programs all stay running and take short turns, so that a change in the
// machine's state meets them alike, and each checks its own results. It prints
// Markdown tables. Run it from the repository's top, through make bench-collectives.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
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
	list("suites", "`list` of pair, eight, crowd and nodes (default: all that the cores and -hosts allow)", &o.suites)
	list("operations", "`list` of allreduce, allgather, reducescatter, broadcast and sendrecv (default: all)",
		&o.operations)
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
	flag.IntVar(&o.rounds, "rounds", 3, "least number of turns that each program gets at each size")
	flag.DurationVar(&o.budget, "time", 1500*time.Millisecond, "go on taking turns at one size for this long")
	flag.StringVar(&o.json, "json", "", "also write the results to this `file`")
	flag.BoolVar(&o.check, "check", false, "fail if a target is missed or a peer is absent")
	flag.StringVar(&o.gorun, "gorun", "bin/gorun", "the launcher")
	flag.StringVar(&o.worker, "worker", "build/bench/collectives-worker", "./worker, built")
	flag.StringVar(&o.peers, "peers", cmp.Or(os.Getenv("GORUN_PEERS"), "build/peers"),
		"`folder` with the conda environments ompi5, mpich5 and torch")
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
	stop()
	if err != nil {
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
	r := report{Machine: describeMachine(), Absent: absent}
	for _, s := range suites {
		times, err := s.measure(ctx, o)
		if err != nil {
			return err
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
