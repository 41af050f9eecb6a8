//go:build !race

package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
)

// The race detector makes pools drop what they hold, so this runs without it.
func TestBlockingCallsDoNotAllocate(t *testing.T) {
	const runs = 200
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		heap, err := world.Alloc(ctx, ccl.Float32, 1<<15)
		if err != nil {
			return err
		}
		private, counts, peer := ccl.Slice(make([]float32, 1<<15)), []int{1, 2}, 1-world.Rank()
		calls := func() {
			err = errors.Join(err,
				world.AllReduce(ctx, heap, heap, ccl.Sum),
				world.AllReduce(ctx, private.Range(0, 2), private.Range(0, 2), ccl.Max),
				world.AllReduce(ctx, private, heap, ccl.Sum),
				world.AllGatherV(ctx, heap.Range(0, 3), private.Range(0, counts[world.Rank()]), counts),
				world.Broadcast(ctx, private, 1),
				world.Batch(ctx, ccl.SendTo(private, peer), ccl.RecvFrom(heap, peer)),
				world.Barrier(ctx))
		}
		if world.Rank() == 1 {
			for range runs + 1 {
				calls()
			}
		} else if allocations := testing.AllocsPerRun(runs, calls); allocations > 0 {
			return fmt.Errorf("%v allocations a round", allocations)
		}
		return errors.Join(err, heap.Free())
	})
}

func BenchmarkBlockingCallOverhead(b *testing.B) {
	ctx := context.Background()
	world, err := ccl.Init(ctx, ccl.WithBackend("shm"))
	if err != nil {
		b.Fatal(err)
	}
	defer world.Close()
	x := ccl.Slice(make([]float32, 2))
	for b.Loop() {
		if err := world.AllReduce(ctx, x, x, ccl.Sum); err != nil {
			b.Fatal(err)
		}
	}
}
