// Package chaos throws seeded faults at jobs in the test bed. `make chaos` runs it; without -faults it does nothing.
//
// plan draws the jobs and their faults from the seed. faults_test.go says what each fault does and what must follow,
// scenario_test.go checks that, job_test.go starts and watches a job, and rank_test.go is the jobs' program.
// confine_test.go keeps the faults from reaching anything else.
package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

var (
	faultCount  = flag.Int("faults", 0, "the number of faults")
	seed        = flag.Uint64("seed", 0, "the seed, or 0 for a random one")
	replayed    = flag.Int("replay", 0, "run only the job that has the fault with this number")
	lanes       = flag.Int("lanes", 4, "how many jobs run side by side")
	nodeTimeout = flag.Duration("node-timeout", 5*time.Second, "the jobs' --node-timeout")
)

const (
	// A job has the nodes of a lane to itself. The last is a spare, if it is used.
	workers, laneSize = 3, 4
	ranksPerNode      = 2
	mostFaultsPerJob  = 5
	grace             = time.Second
	// etcdURL is on the bed's login node.
	etcdURL = "http://10.61.0.254:2379"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == rankCommand {
		runRank(os.Args[2:])
	}
	flag.Parse()
	if *replayed > 0 {
		*lanes = 1
	}
	if *faultCount > 0 {
		confine(*lanes * laneSize)
	}
	os.Exit(m.Run())
}

// scenario is one job, and the faults that it meets in turn.
type scenario struct {
	way way
	// spare keeps a node back, elastic lets a rendezvous shrink, and onLogin coordinates from outside the lane.
	spare, elastic, onLogin bool
	// collective ranks meet in each step, and stubborn ones ignore SIGTERM.
	collective, stubborn bool
	steps                []step
}

// step is one fault.
type step struct {
	number int
	*fault
	// victim picks among the ranks that the fault may hit.
	victim int
	// length is that of a brief fault.
	length time.Duration
	// afterCrash, if positive, has the fault come that long after a rank on the first node is killed.
	afterCrash time.Duration
}

func (s scenario) String() string {
	return fmt.Sprintf("%s (spare %v, elastic %v, on login %v, collective %v, stubborn %v)",
		s.way, s.spare, s.elastic, s.onLogin, s.collective, s.stubborn)
}

// plan gives the same scenarios for a seed whatever the count, which only cuts the list off.
func plan(seed uint64, count int) (all []scenario) {
	random := rand.New(rand.NewPCG(seed, 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	for number := 1; number <= count; {
		s := scenario{way: ways[random.IntN(len(ways))], spare: oneIn(2), collective: oneIn(2), stubborn: oneIn(4)}
		s.elastic, s.onLogin = s.way.meets() && !s.spare && oneIn(2), !s.way.meets() && oneIn(2)
		for left := mostFaultsPerJob; left > 0 && number <= count; left, number = left-1, number+1 {
			possible := slices.DeleteFunc(slices.Clone(faults), func(f *fault) bool {
				return f.needs != nil && !f.needs(s) || f.outcomeIn(s) == ends && left > 1
			})
			next := step{
				number: number, fault: possible[random.IntN(len(possible))], victim: random.Int(),
				length: time.Duration(random.Float64() * float64(*nodeTimeout) / 3),
			}
			if delay := time.Duration(random.Int64N(int64(grace))); oneIn(3) && next.target == worker {
				next.afterCrash = delay * delay / grace // most of a restart is over in its first moments
			}
			s.steps = append(s.steps, next)
		}
		all = append(all, s)
	}
	return all
}

func TestChaos(t *testing.T) {
	if *faultCount <= 0 {
		t.Skip("make chaos runs it")
	}
	if *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	fmt.Printf("seed %d\n", *seed)
	gorun := testutil.GorunPath(t)
	etcd := exec.Command("etcd", "--data-dir", filepath.Join(os.Getenv("BED"), "local", "etcd"),
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	check(0, etcd.Start()) // it ends with the bed
	scenarios := make(chan scenario)
	var running sync.WaitGroup
	for lane := range *lanes {
		var nodes []string
		for i := range laneSize {
			nodes = append(nodes, fmt.Sprint("n", 1+lane*laneSize+i))
		}
		running.Go(func() {
			for s := range scenarios {
				t.Run(fmt.Sprint("from_", s.steps[0].number), func(t *testing.T) { runScenario(t, s, gorun, nodes) })
			}
		})
	}
	for _, s := range plan(*seed, *faultCount) {
		if *replayed == 0 || slices.ContainsFunc(s.steps, func(st step) bool { return st.number == *replayed }) {
			scenarios <- s
		}
	}
	close(scenarios)
	running.Wait()
}
