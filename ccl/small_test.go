package ccl_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
)

// smallCounts are int32 counts around each size at which a small message changes its way.
var smallCounts = []int{0, 1, 4, 5, 8, 9, 24, 25, 48, 49, 127, 128, 256, 257}

func series(count int, value func(i int) int) []int32 {
	data := make([]int32, count)
	for i := range data {
		data[i] = int32(value(i))
	}
	return data
}

// A small blocking call takes a shorter way into shm than one on a stream, and each rank chooses by itself.
func TestSmallCallsMeetWhicheverWayEachRankTakes(t *testing.T) {
	for _, ranks := range []int{2, 3, 17} { // beyond 16, a note holds less
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			onRanks(t, ranks, func(ctx context.Context, world *ccl.Comm) error {
				common, own := rand.New(rand.NewPCG(1, 0)), rand.New(rand.NewPCG(2, uint64(world.Rank())))
				for round := range 6000 / ranks {
					count, operation := smallCounts[common.IntN(len(smallCounts))], common.IntN(5)
					got, want, err := smallCall(ctx, world, operation, round, count, own.IntN(4) == 0)
					if err != nil {
						return err
					}
					if !slices.Equal(got, want) {
						return fmt.Errorf("round %d, operation %d: got %v, want %v", round, operation, got, want)
					}
				}
				return nil
			})
		})
	}
}

func smallCall(ctx context.Context, world *ccl.Comm, operation, round, count int, onStream bool) (got, want []int32,
	err error) {
	rank, size, stream := world.Rank(), world.Size(), world.Stream(1)
	input := func(rank, count int) []int32 { return series(count, func(i int) int { return round + 1000*rank + i }) }
	sum := func(i int) int { return size*(round+i) + 500*size*(size-1) }
	either := func(blocking func() error, enqueue func() *ccl.Work) error {
		if onStream {
			return enqueue().Wait(ctx)
		}
		return blocking()
	}
	got = input(rank, count)
	x, peer := ccl.Slice(got), round%size
	switch operation {
	case 0:
		want = series(count, sum)
		err = either(func() error {
			return world.AllReduce(ctx, x, x, ccl.Sum)
		}, func() *ccl.Work {
			return stream.AllReduce(x, x, ccl.Sum)
		})
	case 1:
		all := ccl.Slice(input(rank, count*size))
		want = series(count, func(i int) int { return sum(rank*count + i) })
		err = either(func() error {
			return world.ReduceScatter(ctx, x, all, ccl.Sum)
		},
			func() *ccl.Work {
				return stream.ReduceScatter(x, all, ccl.Sum)
			})
	case 2:
		got = make([]int32, count*size)
		for from := range size {
			want = append(want, input(from, count)...)
		}
		err = either(func() error {
			return world.AllGather(ctx, ccl.Slice(got), x)
		},
			func() *ccl.Work {
				return stream.AllGather(ccl.Slice(got), x)
			})
	case 3:
		want = input(peer, count)
		err = either(func() error {
			return world.Broadcast(ctx, x, peer)
		}, func() *ccl.Work {
			return stream.Broadcast(x, peer)
		})
	default:
		switch want = input(rank, count); rank {
		case peer:
			next := (peer + 1) % size
			err = either(func() error {
				return world.Send(ctx, x, next)
			}, func() *ccl.Work {
				return stream.Send(x, next)
			})
		case (peer + 1) % size:
			want = input(peer, count)
			err = either(func() error {
				return world.Recv(ctx, x, peer)
			}, func() *ccl.Work {
				return stream.Recv(x, peer)
			})
		}
	}
	return got, want, err
}

func TestASmallReceiveOfAnotherTypeOrSizeIsRefused(t *testing.T) {
	for text, into := range map[string]ccl.Buffer{"receives 2 float32": ccl.Slice(make([]float32, 2)),
		"receives 3 int32": ccl.Slice(make([]int32, 3))} {
		sent := make(chan struct{})
		onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
			if world.Rank() == 0 {
				defer close(sent)
				return world.Send(ctx, ccl.Slice([]int32{1, 2}), 1)
			}
			<-sent
			return expect(world.Recv(ctx, into, 0), ccl.ErrAborted, "rank 0 sends 2 int32", text)
		})
	}
}
