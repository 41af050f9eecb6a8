package shm

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func newTrials(seed uint64, n int, nodes []int, largest int) (trials []*trial) {
	random := rand.New(rand.NewPCG(seed, uint64(len(nodes))))
	for seq := range uint64(n) {
		trials = append(trials, newTrial(random, seq, nodes, largest))
	}
	return trials
}

func runTrials(r *testRank, trials []*trial) error {
	for _, t := range trials {
		if err := t.run(r); err != nil {
			return err
		}
	}
	return nil
}

func TestCollectivesMatchSerialReference(t *testing.T) {
	all := [][]int{{0, 1}, {0, 0, 1, 1}, {0, 1, 1, 1}, {1, 0, 2, 0, 1, 0}, {0, 1, 2, 3, 4}, {0, 0, 0, 1, 1, 2, 3, 3, 4}}
	for ranks := 1; ranks <= 9; ranks++ {
		all = append(all, make([]int, ranks))
	}
	for seed, nodes := range all {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			trials := newTrials(uint64(seed), testutil.Rounds(200), nodes, 4<<20/len(nodes))
			runWorld(t, nodes, func(r *testRank) error { return runTrials(r, trials) })
		})
	}
}

func TestResultsThatOutgrowTheCaches(t *testing.T) {
	random, nodes := rand.New(rand.NewPCG(8, 0)), []int{0, 0}
	var trials []*trial
	for seq, kind := range []backend.Kind{backend.AllReduce, backend.AllGather, backend.AllToAll} {
		trials = append(trials, evenTrial(random, nodes, 0, backend.Op{
			Seq: uint64(seq), Kind: kind, Type: backend.Int64, Reduction: backend.Sum, Count: 1<<20 + 3,
		}))
	}
	runWorld(t, nodes, func(r *testRank) error { return runTrials(r, trials) })
}

// Each rank spreads the collectives over its streams in its own way.
func TestCollectivesOnManyStreams(t *testing.T) {
	for name, nodes := range layouts {
		t.Run(name, func(t *testing.T) {
			trials := newTrials(20, testutil.Rounds(400), nodes, 200000)
			runWorld(t, nodes, func(r *testRank) error {
				random := rand.New(rand.NewPCG(1, uint64(r.rank())))
				queues := make([][]*trial, []int{3, 40, 12}[r.rank()])
				for _, trial := range trials {
					stream := random.IntN(len(queues))
					queues[stream] = append(queues[stream], trial)
				}
				var streams []func() error
				for _, queue := range queues {
					streams = append(streams, func() error { return runTrials(r, queue) })
				}
				return together(streams...)
			})
		})
	}
}

func TestWaitingCollectivesHoldUpNoOther(t *testing.T) {
	for name, nodes := range layouts {
		t.Run(name, func(t *testing.T) {
			trials := newTrials(21, 150, nodes, 20000)
			early, late := trials[:50], trials[50:]
			runWorld(t, nodes, func(r *testRank) error {
				if r.rank() == 1 {
					return errors.Join(runTrials(r, late), runTrials(r, early))
				}
				var streams []func() error
				for _, trial := range early {
					streams = append(streams, func() error { return trial.run(r) })
				}
				return together(append(streams, func() error { return runTrials(r, late) })...)
			})
		})
	}
}

func TestSubgroupsInAnotherOrder(t *testing.T) {
	nodes, groups := []int{0, 0, 1, 1, 0, 1}, [][]int{{4, 2, 0, 3}, {5, 1}}
	var trials [][]*trial
	for _, members := range groups {
		var theirs []int
		for _, rank := range members {
			theirs = append(theirs, nodes[rank])
		}
		trials = append(trials, newTrials(22, testutil.Rounds(100), theirs, 400000))
	}
	runWorld(t, nodes, func(r *testRank) error {
		g := slices.IndexFunc(groups, func(members []int) bool { return slices.Contains(members, r.rank()) })
		sub, err := r.join(backend.Group{ID: uint64(10 + g), Members: groups[g],
			Rank: slices.Index(groups[g], r.rank())})
		if err != nil {
			return err
		}
		return errors.Join(runTrials(sub, trials[g]), r.session.Leave(sub.comm), r.barrier(0))
	})
}

func TestManyRanks(t *testing.T) {
	nodes := make([]int, 70)
	trials := newTrials(23, testutil.Rounds(30), nodes, 300000)
	runWorld(t, nodes, func(r *testRank) error { return runTrials(r, trials) })
}

// payload returns the seq-th message from one rank to another.
func payload(from, to int, seq uint64) []byte {
	random := rand.New(rand.NewPCG(uint64(from<<16|to), seq))
	sizes := append([]int{97, 32768, 32769, 65536}, awkwardSizes...)
	return noise(random, backend.Uint8, sizes[random.IntN(len(sizes))])
}

func TestBatchesAmongAllRanks(t *testing.T) {
	for name, nodes := range layouts {
		t.Run(name, func(t *testing.T) {
			runWorld(t, nodes, func(r *testRank) error {
				random := rand.New(rand.NewPCG(2, uint64(r.rank())))
				var transfers []backend.Transfer
				// There are more than a channel holds, and the sends come first.
				for _, send := range []bool{true, false} {
					for peer := range r.size() {
						for seq := uint64(0); seq < 60 && peer != r.rank(); seq++ {
							data := payload(r.rank(), peer, seq)
							if !send {
								data = make([]byte, len(payload(peer, r.rank(), seq)))
							}
							transfers = append(transfers, backend.Transfer{Send: send, Peer: peer, Seq: seq,
								Type: backend.Uint8, Buffer: r.buffer(data, random.IntN(2) == 0, 1)})
						}
					}
				}
				if err := r.submit(&backend.Op{Kind: backend.Batch, Transfers: transfers}); err != nil {
					return err
				}
				for _, t := range transfers {
					if !t.Send && !bytes.Equal(t.Buffer.Host, payload(t.Peer, r.rank(), t.Seq)) {
						return fmt.Errorf("message %d from rank %d is wrong", t.Seq, t.Peer)
					}
				}
				return nil
			})
		})
	}
}

// Every send waits on a stream of its own, and the last is received first.
func TestTransfersMatchBySequenceNumber(t *testing.T) {
	const messages = 80
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		runWorld(t, nodes, func(r *testRank) error {
			var streams []func() error
			for seq := uint64(messages - 1); seq < messages; seq-- {
				want := payload(0, 1, seq)
				if r.rank() == 0 {
					streams = append(streams,
						func() error { return r.transfer(true, 1, seq, r.buffer(want, seq%5 == 0, 0)) })
					continue
				}
				got := r.buffer(make([]byte, len(want)), seq%3 == 0, 0)
				if err := r.transfer(false, 0, seq, got); err != nil || !bytes.Equal(got.Host, want) {
					return fmt.Errorf("message %d is wrong: %w", seq, err)
				}
			}
			return together(streams...)
		})
	}
}

func TestSmallSendOutlivesItsSender(t *testing.T) {
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		want := bytes.Repeat([]byte("gorun"), 1000)
		runWorld(t, nodes, func(r *testRank) error {
			if r.rank() == 0 {
				return r.transfer(true, 1, 0, r.buffer(want, false, 0))
			}
			left := make(chan struct{})
			announce := sync.OnceFunc(func() { close(left) })
			watch := r.member.Watch(r.group.ID, announce)
			defer watch.Stop()
			if watch.Left(0) == nil {
				<-left
			}
			got := r.buffer(make([]byte, len(want)), false, 0)
			if err := r.transfer(false, 0, 0, got); err != nil || !bytes.Equal(got.Host, want) {
				return fmt.Errorf("the message is wrong: %w", err)
			}
			return nil
		})
	}
}

func TestOperationsDoNotAllocate(t *testing.T) {
	const runs = 20
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		runWorld(t, nodes, func(r *testRank) error {
			var ops []*backend.Op
			for _, size := range []int{8, 4096, 400000} {
				for _, shared := range []bool{false, true} {
					one, two := r.buffer(make([]byte, size), shared, 0), r.buffer(make([]byte, 2*size), shared, 0)
					ops = append(ops,
						&backend.Op{Kind: backend.AllReduce, Dst: one, Src: one},
						&backend.Op{Kind: backend.Broadcast, Dst: one},
						&backend.Op{Kind: backend.AllGather, Dst: two, Src: one},
						&backend.Op{Kind: backend.ReduceScatter, Dst: one, Src: two},
						&backend.Op{Kind: backend.Batch,
							Transfers: []backend.Transfer{{Send: r.rank() == 0, Peer: 1 - r.rank(), Buffer: one}}})
					for _, op := range ops[len(ops)-5:] {
						op.Type, op.Reduction, op.Count, op.Cancel = backend.Float32, backend.Sum, size/4,
							t.Context().Done()
					}
				}
			}
			var collectives, transfers uint64
			var err error
			pass := func() {
				for _, op := range ops {
					if op.Kind == backend.Batch {
						op.Transfers[0].Seq, transfers = transfers, transfers+1
					} else {
						op.Seq, collectives = collectives, collectives+1
					}
					err = errors.Join(err, r.submit(op))
				}
			}
			// The count covers the whole process, the agent included, so one clean pass has to do.
			fewest := math.Inf(1)
			for range runs {
				if r.rank() == 0 {
					fewest = min(fewest, testing.AllocsPerRun(1, pass))
				} else {
					pass() // AllocsPerRun makes one more call, to warm up
					pass()
				}
			}
			if r.rank() == 0 && fewest != 0 {
				return fmt.Errorf("%v allocations in %d operations on nodes %v", fewest, len(ops), nodes)
			}
			return errors.Join(err, r.barrier(collectives))
		})
	}
}
