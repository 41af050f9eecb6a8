package shm

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// runWithSpareCores is runWorld on one node that seems to have cores for every lane.
func runWithSpareCores(t *testing.T, ranks int, body func(r *testRank) error) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	runWorld(t, make([]int, ranks), func(r *testRank) (err error) {
		r.member.Cores = 64
		group := r.group
		group.ID = agentapi.WorldComm + 10
		if r, err = r.join(group); err != nil {
			return err
		}
		return body(r)
	})
}

func TestLanesMatchSerialReference(t *testing.T) {
	for _, ranks := range []int{2, 3} {
		random, nodes := rand.New(rand.NewPCG(7, uint64(ranks))), make([]int, ranks)
		var trials []*trial
		for i, count := range []int{1 << 20, 1<<20 + 1, 3<<19 + 77, 2<<20 + 19} {
			kind := []backend.Kind{backend.AllReduce, backend.Reduce}[(i+ranks)%2]
			trials = append(trials, evenTrial(random, nodes, i, backend.Op{
				Seq: uint64(i), Kind: kind, Root: 1, Type: backend.Float32, Reduction: backend.Avg, Count: count,
			}))
		}
		runWithSpareCores(t, ranks, func(r *testRank) error {
			if r.rank() == 1 {
				return runTrials(r, trials)
			}
			// Only one of these has the helpers.
			return together(func() error { return runTrials(r, trials[:2]) },
				func() error { return runTrials(r, trials[2:]) })
		})
	}
}

func TestLanesEndWhenRanksDisagree(t *testing.T) {
	runWithSpareCores(t, 2, func(r *testRank) error {
		op := allReduce([]int{2 << 20, 5000}[r.rank()])
		op.Comm = r.comm
		return wantError(r.session.Submit(r.equip(op)), "ranks disagree", "rank 1 called allreduce(5000 float32")
	})
}

// The abort comes at any point of a call, and most of a call's time is spent in its lanes.
func TestLanesEndAtAnAbort(t *testing.T) {
	runWithSpareCores(t, 2, func(r *testRank) (err error) {
		op := r.equip(allReduce(8 << 20))
		for ; err == nil; op.Seq++ {
			if r.rank() == 1 && op.Seq == 1 {
				time.AfterFunc(time.Millisecond, func() { r.member.Abort(r.group.ID, 1, "enough") })
			}
			err = r.submit(op)
		}
		return wantError(err, "enough")
	})
}
