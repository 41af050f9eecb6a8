package shm

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// wantError returns nil if err holds every text.
func wantError(err error, texts ...string) error {
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("want an error with %q, got: %w", text, err)
		}
	}
	return nil
}

// equip gives op private buffers of the sizes that its other fields call for.
func (r *testRank) equip(op backend.Op) *backend.Op {
	dst, src := op.Count, op.Count
	switch op.Kind {
	case backend.AllGather:
		dst *= r.size()
	case backend.AllGatherV:
		dst, src = sum(op.Counts), op.Counts[r.rank()]
	case backend.AllToAllV:
		dst, src = sum(op.Counts), sum(op.SrcCounts)
	}
	op.Dst, op.Src = r.buffer(make([]byte, dst*op.Type.Size()), false, 0),
		r.buffer(make([]byte, src*op.Type.Size()), false, 0)
	return &op
}

func allReduce(count int) backend.Op {
	return backend.Op{Kind: backend.AllReduce, Type: backend.Float32, Reduction: backend.Sum, Count: count}
}

func TestDisagreementIsNamedOnEveryRank(t *testing.T) {
	changed := func(op backend.Op, change func(*backend.Op)) backend.Op { change(&op); return op }
	broadcast := backend.Op{Kind: backend.Broadcast, Type: backend.Int8, Count: 4}
	gatherV := backend.Op{Kind: backend.AllGatherV, Type: backend.Int8, Counts: []int{1, 2, 3}}
	allToAllV := backend.Op{Kind: backend.AllToAllV, Type: backend.Int8, Counts: []int{1, 1, 1},
		SrcCounts: []int{1, 1, 1}}
	for name, c := range map[string]struct {
		usual, odd backend.Op
		want       string
	}{
		"count": {allReduce(4), allReduce(5),
			"rank 2 called allreduce(5 float32, sum); ranks 0-1 called allreduce(4 float32, sum)"},
		"algorithm": {allReduce(1), allReduce(500000), "rank 2 called allreduce(500000 float32"},
		"nothing":   {allReduce(5000), allReduce(0), "rank 2 called allreduce(0 float32"},
		"type": {allReduce(4), changed(allReduce(4), func(op *backend.Op) { op.Type = backend.Int32 }),
			"rank 2 called allreduce(4 int32"},
		"reduction": {allReduce(4), changed(allReduce(4), func(op *backend.Op) { op.Reduction = backend.Max }),
			"rank 2 called allreduce(4 float32, max)"},
		"operation": {allReduce(4000), backend.Op{Kind: backend.Barrier}, "rank 2 called barrier"},
		"root": {broadcast, changed(broadcast, func(op *backend.Op) { op.Root = 2 }),
			"rank 2 called broadcast(4 int8, root 2)"},
		"counts": {gatherV, changed(gatherV, func(op *backend.Op) { op.Counts = []int{2, 1, 3} }),
			"the share of rank 0 has 2 elements according to rank 2, and 1 according to rank 0"},
		"pair": {allToAllV, changed(allToAllV, func(op *backend.Op) { op.SrcCounts = []int{1, 7, 1} }),
			"rank 2 sends 7 elements to rank 1, which expects 1"},
	} {
		for layout, nodes := range layouts {
			t.Run(name+"/"+layout, func(t *testing.T) {
				runWorld(t, nodes, func(r *testRank) error {
					op := c.usual
					if r.rank() == 2 {
						op = c.odd
					}
					// Each rank must find out by itself, so none aborts.
					op.Comm = r.comm
					return wantError(r.session.Submit(r.equip(op)), "ranks disagree", c.want)
				})
			})
		}
	}
}

func TestDisagreementReachesEveryNode(t *testing.T) {
	nodes := []int{0, 1, 2, 3, 4, 5, 6, 6}
	for odd := range nodes {
		runWorld(t, nodes, func(r *testRank) error {
			op := allReduce(10)
			if r.rank() == odd {
				op.Count = 3
			}
			op.Comm = r.comm
			return wantError(r.session.Submit(r.equip(op)), fmt.Sprintf("rank %d called allreduce(3 ", odd))
		})
	}
}

func TestReceiveOfAnotherSize(t *testing.T) {
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		for _, sizes := range [][2]int{{8, 9}, {0, 1}, {1, 0}, {500000, 8}, {8, 500000}} {
			runWorld(t, nodes, func(r *testRank) error {
				err := r.transfer(r.rank() == 0, 1-r.rank(), 0, r.buffer(make([]byte, sizes[r.rank()]), false, 0))
				if r.rank() == 0 && sizes[0] < 10 {
					return nil // a small send does not wait
				}
				return wantError(err, fmt.Sprintf("rank 0 sends %d uint8, but rank 1 receives %d uint8",
					sizes[0], sizes[1]))
			})
		}
	}
}

// waits holds operations that cannot complete without rank 2.
var waits = map[string]func(r *testRank) *backend.Op{
	"barrier":   func(r *testRank) *backend.Op { return &backend.Op{Kind: backend.Barrier} },
	"allreduce": func(r *testRank) *backend.Op { return r.equip(allReduce(100000)) },
	"receive":   func(r *testRank) *backend.Op { return transferWith(2, false, r.buffer(make([]byte, 8), false, 0)) },
	"send": func(r *testRank) *backend.Op {
		return transferWith(2, true, r.buffer(make([]byte, 300000), false, 0))
	},
}

func transferWith(peer int, send bool, b backend.Buffer) *backend.Op {
	return &backend.Op{Kind: backend.Batch,
		Transfers: []backend.Transfer{{Send: send, Peer: peer, Buffer: b, Type: backend.Uint8}}}
}

// forEachWait has ranks 0 and 1 wait for rank 2, which after one barrier does only what absent does.
func forEachWait(t *testing.T, absent func(r *testRank), waiter func(r *testRank, op *backend.Op) error) {
	for name, wait := range waits {
		for layout, nodes := range layouts {
			t.Run(name+"/"+layout, func(t *testing.T) {
				var started, ended sync.WaitGroup
				started.Add(3)
				ended.Add(2)
				runWorld(t, nodes, func(r *testRank) error {
					err := r.barrier(0)
					started.Done()
					started.Wait() // a waiter that gave up would fail the barrier on a rank that is still in it
					if r.rank() == 2 {
						time.Sleep(10 * time.Millisecond) // usually the others are then asleep
						absent(r)
						ended.Wait()
						return err
					}
					defer ended.Done()
					op := wait(r)
					op.Seq = 1
					return errors.Join(err, waiter(r, op))
				})
			})
		}
	}
}

func TestDepartureEndsWaits(t *testing.T) {
	forEachWait(t, func(r *testRank) {
		if err := errors.Join(r.session.Close(), r.member.Close()); err != nil {
			t.Error(err)
		}
	}, func(r *testRank, op *backend.Op) error {
		err := r.submit(op)
		if culprit(err) != 2 {
			return fmt.Errorf("rank 2 is not blamed: %w", err)
		}
		return wantError(err, "rank 2")
	})
}

func TestAbortEndsWaitsAndLaterCalls(t *testing.T) {
	const cause = "rank 2 lost its nerve"
	forEachWait(t, func(r *testRank) { r.member.Abort(r.group.ID, 2, cause) }, func(r *testRank, op *backend.Op) error {
		return errors.Join(wantError(r.submit(op), cause), wantError(r.barrier(2), cause))
	})
}

func TestCancelEndsWaits(t *testing.T) {
	forEachWait(t, func(*testRank) {}, func(r *testRank, op *backend.Op) error {
		cancel := make(chan struct{})
		time.AfterFunc(10*time.Millisecond, func() { close(cancel) })
		op.Cancel = cancel
		// Between nodes, a rank may be waiting for a leader that waits for rank 2.
		return wantError(r.submit(op), "gave up waiting for rank")
	})
}

func TestSessionAbortAndCloseEndWaits(t *testing.T) {
	cause := errors.New("enough")
	forEachWait(t, func(*testRank) {}, func(r *testRank, op *backend.Op) error {
		op.Comm = r.comm
		time.AfterFunc(10*time.Millisecond, func() { r.session.Abort(cause) })
		if err := r.session.Submit(op); !errors.Is(err, cause) {
			return fmt.Errorf("want the cause of Abort, got: %w", err)
		}
		return nil
	})
	runWorld(t, []int{0, 0}, func(r *testRank) error {
		closed := make(chan error)
		time.AfterFunc(10*time.Millisecond, func() { closed <- r.session.Close() })
		op := transferWith(1-r.rank(), false, r.buffer(nil, false, 0))
		if op.Comm = r.comm; r.session.Submit(op) == nil {
			return errors.New("a receive that nobody sends has succeeded")
		}
		return <-closed
	})
}

func TestDepartureOfABystanderEndsNoTransfer(t *testing.T) {
	for _, nodes := range layouts {
		runWorld(t, nodes, func(r *testRank) error {
			if r.rank() == 2 {
				return nil
			}
			watch := r.member.Watch(r.group.ID, nil)
			defer watch.Stop()
			for watch.Left(2) == nil {
				time.Sleep(time.Millisecond)
			}
			return r.transfer(r.rank() == 0, 1-r.rank(), 0, r.buffer(make([]byte, 300000), false, 0))
		})
	}
}

func TestPortIsOpenOnlyBetweenNodes(t *testing.T) {
	for _, nodes := range layouts {
		runWorld(t, nodes, func(r *testRank) error {
			if open := r.session.(*session).listener != nil; open != (nodes[2] > 0) {
				return fmt.Errorf("on nodes %v, listening is %v", nodes, open)
			}
			return nil
		})
	}
}

func TestDeviceMemoryIsRefused(t *testing.T) {
	runWorld(t, []int{0, 0}, func(r *testRank) error {
		device := backend.Buffer{Space: backend.DeviceMemory, Size: 4}
		for _, op := range []*backend.Op{{Kind: backend.Broadcast, Dst: device},
			transferWith(1-r.rank(), true, device), {Kind: backend.Record}} {
			if op.Comm = r.comm; !errors.Is(r.session.Submit(op), backend.ErrRefused) {
				return fmt.Errorf("%v was not refused", op.Kind)
			}
		}
		return r.barrier(0)
	})
}
