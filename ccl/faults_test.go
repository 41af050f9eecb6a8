package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
)

// onEachPath runs body in the rank, through a plugin, and on an asynchronous device.
func onEachPath(t *testing.T, ranks int, body rankBody) {
	t.Run("shm", func(t *testing.T) { onRanks(t, ranks, body) })
	t.Run("shm plugin", func(t *testing.T) { onJob(t, pluginJob(t, ranks), body) })
	t.Run("device", func(t *testing.T) { onRanks(t, ranks, body, ccl.WithBackend("ordered")) })
}

// allReduce runs a blocking allreduce on the backend's own memory.
func allReduce(ctx context.Context, c *ccl.Comm) error {
	x, err := c.Alloc(context.WithoutCancel(ctx), ccl.Float32, 100)
	if err != nil {
		return err
	}
	return errors.Join(c.AllReduce(ctx, x, x, ccl.Sum), x.Free())
}

func TestRanksThatDisagreeAreNamed(t *testing.T) {
	x := func(n int) ccl.Buffer { return ccl.Slice(make([]int32, n)) }
	for name, odd := range map[string]func(context.Context, *ccl.Comm) error{
		"operation": func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx) },
		"count":     func(ctx context.Context, c *ccl.Comm) error { return c.Broadcast(ctx, x(5), 0) },
		"far more":  func(ctx context.Context, c *ccl.Comm) error { return c.Broadcast(ctx, x(50000), 0) },
		"type":      func(ctx context.Context, c *ccl.Comm) error { return c.Broadcast(ctx, x(4).As(ccl.Float32), 0) },
		"root":      func(ctx context.Context, c *ccl.Comm) error { return c.Broadcast(ctx, x(4), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, 3, func(ctx context.Context, world *ccl.Comm) error {
				if world.Rank() == 2 {
					return expect(odd(ctx, world), ccl.ErrAborted, "rank 2")
				}
				return expect(world.Broadcast(ctx, x(4), 0), ccl.ErrAborted, "rank 2")
			})
		})
	}
}

func TestARankThatLeavesIsNamed(t *testing.T) {
	onEachPath(t, 3, func(ctx context.Context, world *ccl.Comm) error {
		if world.Rank() == 1 {
			return nil
		}
		return errors.Join(expectCulprit(allReduce(ctx, world), 1), expectCulprit(world.Barrier(ctx), 1))
	})
}

func TestCancellingABlockingCallAbortsEveryMember(t *testing.T) {
	onEachPath(t, 3, func(ctx context.Context, world *ccl.Comm) error {
		if err := world.Barrier(ctx); err != nil && world.Rank() == 0 {
			return err
		}
		switch world.Rank() {
		case 0:
			brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			return expect(allReduce(brief, world), context.DeadlineExceeded)
		case 1:
			return expectCulprit(allReduce(ctx, world), 0, "deadline")
		}
		return expectCulprit(world.Recv(ctx, ccl.Slice([]int{0}), 1), 0, "deadline")
	})
}

func TestAnAbortedSubgroupLeavesTheWorldUsable(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		twin, err := world.Split(ctx, 0, 0)
		if err != nil && world.Rank() == 1 {
			return err
		}
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		if world.Rank() == 1 {
			twin.Abort(errors.New("the loss is NaN"))
		}
		return errors.Join(expectCulprit(twin.Barrier(ctx), 1, "the loss is NaN"), allReduce(ctx, world), twin.Close())
	})
}

func TestAnAbortOutranksTheDeparturesThatFollowIt(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, world *ccl.Comm) error {
		for range 100 {
			twin, err := world.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			never := twin.Stream(1).Recv(ccl.Slice([]int{0}), (world.Rank()+2)%3)
			if err = world.Barrier(ctx); world.Rank() == 1 {
				twin.Abort(errors.New("enough"))
			}
			if err := errors.Join(err, expectCulprit(never.Wait(ctx), 1, "enough"), twin.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestAFailingFuncAbortsTheCommunicator(t *testing.T) {
	broken := errors.New("bad batch")
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		if world.Rank() == 0 {
			return expectCulprit(world.Barrier(ctx), 1, "load", "bad batch")
		}
		work := world.Stream(1).Func("load", func() error { return broken })
		return errors.Join(expect(world.Stream(1).Barrier().Wait(ctx), ccl.ErrAborted), expect(work.Wait(ctx), broken))
	})
}

func TestCloseDoesNotWaitForPeers(t *testing.T) {
	onEachPath(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		x, err := world.Alloc(ctx, ccl.Int8, 1)
		if err != nil {
			return err
		}
		never := world.Stream(1).Recv(x, 1-world.Rank())
		behind := world.Stream(1).Barrier()
		if err := world.Close(); err != nil {
			return err
		}
		if never.Wait(ctx) == nil || behind.Wait(ctx) == nil {
			return errors.New("an abandoned operation succeeded")
		}
		return errors.Join(expect(world.Barrier(ctx), ccl.ErrClosed), x.Free())
	})
}

func TestHostBuffersOutliveClose(t *testing.T) {
	onRanks(t, 1, func(ctx context.Context, world *ccl.Comm) error {
		x, _ := world.AllocHost(ctx, ccl.Int32, 1000)
		view, err := ccl.View[int32](x)
		if err != nil {
			return err
		}
		view[999] = 5
		if err := world.Close(); err != nil || view[999] != 5 {
			return fmt.Errorf("value %d, error %w", view[999], err)
		}
		return x.Free()
	})
}
