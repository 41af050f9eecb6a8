package intranode

// One core moves only a fraction of what the memory system can. So where ranks have cores to spare, a large
// reduction is cut into lanes: consecutive parts, each of which is a step of its own and may have its own goroutine.

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

const (
	maxLanes = 4
	// leastLane is the size of a lane that is worth waking a thread for.
	leastLane = 2 << 20
)

// helpers holds the calls of all lanes but the first. One collective at a time has them, and others work alone.
type helpers struct {
	sync.Mutex
	calls [maxLanes - 1]*Call
}

// offerLanes tells the peers how many lanes this rank can run at once, given its share of the node's CPUs. It takes
// half of those: they may be hardware threads, and lanes that fill the node are no gain.
func (g *Group) offerLanes(cpus int) {
	g.rankStates[g.me].lanes = uint32(min(cpus/2, runtime.GOMAXPROCS(0)))
}

// lanesFor returns the number of lanes for that many bytes, which is the same on all ranks.
func (g *Group) lanesFor(size int) int {
	lanes := min(size/leastLane, maxLanes)
	for q := 0; q < g.size && lanes > 1; q++ {
		lanes = min(lanes, int(g.rankStates[q].lanes))
	}
	return lanes
}

// reduceInLanes is reduceInParts for each lane. Every rank starts the lanes in order, so none waits in vain for a peer
// that works alone.
func (c *Call) reduceInLanes(k reduce.Kernel, dst, src Buffer, lanes int) error {
	// A rank that disagrees would not come to the other lanes.
	if err := c.Meet(); err != nil {
		return err
	}
	firstStep, each := c.steps, ipc.RoundUp((len(src.Data)+lanes-1)/lanes, pageSize)
	var started, ended atomic.Int32
	var failed atomic.Bool
	work := func(call *Call) {
		for lane := int(started.Add(1)) - 1; lane < lanes && !failed.Load(); lane = int(started.Add(1)) - 1 {
			call.steps = firstStep + uint64(lane)
			to, from := dst.Slice(dst.span().Part(lane*each, each)), src.Slice(src.span().Part(lane*each, each))
			if err := call.reduceInParts(k, to, from); err != nil {
				failed.Store(true)
				c.peers.Fail(err) // which ends the other lanes
			}
		}
		ended.Add(1)
	}

	workers := 1
	var helping sync.WaitGroup
	if h := &c.helpers; h.TryLock() {
		defer h.Unlock()
		for i := range lanes - 1 {
			if h.calls[i] == nil {
				h.calls[i] = c.NewCall()
			}
			h.calls[i].Begin(c.seq, c.Signature, c.cancel)
			helping.Go(func() { work(h.calls[i]) })
		}
		workers = lanes
	}
	work(c)
	liveness.Linger(c.patience, func() bool { return int(ended.Load()) == workers }) // waking would take longer
	helping.Wait()
	c.steps = firstStep + uint64(lanes)
	if failed.Load() {
		return c.peers.Failed()
	}
	return nil
}
