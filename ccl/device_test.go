package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestFallbacksGiveEveryOperation(t *testing.T) {
	for i, name := range []string{"minimal", "ordered"} {
		for j, ranks := range []int{1, 2, 5} {
			for seed, policy := range []env.StreamPolicy{env.PolicyDefault, env.PolicyDedicated, env.PolicyMulti} {
				if !testutil.Sampled(3, i, j, seed) {
					continue
				}
				t.Run(fmt.Sprint(name, " ", ranks, " ", policy), func(t *testing.T) {
					suite := ccltest.Suite{Seed: uint64(10*ranks + seed), Rounds: 4, Steps: 40, MaxCount: 2000,
						RankOrder: name == "minimal"}
					onRanks(t, ranks, running(suite), ccl.WithBackend(name), ccl.WithStreamPolicy(policy))
				})
			}
		}
	}
}

func TestAvgComesFromTheBackendsSum(t *testing.T) {
	onFake(t, 3, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) error {
		err := ccltest.Check(ctx, world,
			ccltest.Case{Kind: backend.ReduceScatter, Type: ccl.Int32, Reduction: ccl.Avg, Count: 50})
		if streams := device.streamsOf(backend.AllReduce); len(streams) != 1 ||
			len(device.streamsOf(backend.Batch)) > 0 {
			return fmt.Errorf("allreduce ran on %v, and transfers on %v", streams, device.streamsOf(backend.Batch))
		}
		return err
	})
}

func TestTheStreamIsResolvedOnEveryCall(t *testing.T) {
	for policy, want := range map[env.StreamPolicy]string{
		env.PolicyAuto:      "urgent1 urgent1 urgent1 plain2 default caller",
		env.PolicyDefault:   "default default default plain1 default caller",
		env.PolicyDedicated: "urgent1 urgent1 urgent1 plain2 default caller",
		env.PolicyMulti:     "urgent1 urgent2 urgent3 plain4 default caller",
	} {
		onFake(t, 1, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) error {
			x, err := world.Alloc(ctx, ccl.Int32, 4)
			err = errors.Join(err, world.AllReduce(ctx, x, x, ccl.Sum))
			own := world.DeviceStream(device.callerStream())
			for _, s := range []ccl.Stream{world.Stream(ccl.PolicyStream), world.Stream(ccl.PolicyStream),
				world.Stream(7), world.Stream(0), own} {
				err = errors.Join(err, s.AllReduce(x, x, ccl.Sum).Wait(ctx))
			}
			if got := strings.Join(device.streamsOf(backend.AllReduce), " "); got != want {
				return fmt.Errorf("%s: used %q, want %q", policy, got, want)
			}
			return err
		}, ccl.WithStreamPolicy(policy))
	}
}

func TestPolicyWaitsForKernelsOnTheDefaultStream(t *testing.T) {
	onFake(t, 1, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) error {
		x, _ := world.Alloc(ctx, ccl.Uint8, 1)
		address, _ := x.Pointer()
		handle, err := world.Stream(0).Handle(ctx)
		if err != nil {
			return err
		}
		gate, got := make(chan struct{}), []uint8{0}
		device.launch(handle, func() {
			<-gate
			device.bytes(backend.Buffer{Space: backend.DeviceMemory, Addr: uint64(address), Size: 1})[0] = 9
		})
		work := world.Stream(ccl.PolicyStream).Copy(ccl.Slice(got), x)
		if finished, _ := work.Poll(); finished {
			t.Error("the copy overtook the kernel")
		}
		close(gate)
		if err := work.Wait(ctx); err != nil || got[0] != 9 {
			return fmt.Errorf("got %d, error %w", got[0], err)
		}
		return nil
	})
}

func TestCaptureFinishesAtOnceAndRefusesHostSteps(t *testing.T) {
	onFake(t, 1, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) error {
		x, _ := world.Alloc(ctx, ccl.Int32, 4)
		s := world.DeviceStream(device.callerStream())
		device.capturing.Store(true)
		if finished, err := s.AllReduce(x, x, ccl.Sum).Poll(); !finished || err != nil {
			return fmt.Errorf("finished %v, error %w", finished, err)
		}
		err := expect(s.AllReduce(x, x, ccl.Avg).Err(), ccl.ErrRefused, "a graph cannot hold")
		device.capturing.Store(false)
		return errors.Join(err, s.AllReduce(x, x, ccl.Avg).Wait(ctx))
	})
}

func TestVendorCommunicatorsAreSharedAndFreed(t *testing.T) {
	onFake(t, 2, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) error {
		var counts []int
		split := func(key int) *ccl.Comm {
			c, err := world.Split(ctx, 0, key)
			if err != nil {
				t.Error(err)
			}
			counts = append(counts, device.communicators())
			return c
		}
		twin, reversed := split(0), split(-world.Rank())
		again := split(-world.Rank())
		err := errors.Join(allReduce(ctx, twin), allReduce(ctx, again), twin.Close(), again.Close())
		if world.Rank() == 0 { // then the ranks differ in what they hold, and must both start anew
			err = errors.Join(err, reversed.Close())
		}
		fresh := split(-world.Rank())
		err = errors.Join(err, allReduce(ctx, fresh), fresh.Close(), reversed.Close())
		if want := []int{1, 2, 2, 2 + world.Rank(), 1}; !slices.Equal(append(counts, device.communicators()), want) {
			return fmt.Errorf("held %v and then %d communicators, want %v", counts, device.communicators(), want)
		}
		return err
	})
}

func TestEventsArePooled(t *testing.T) {
	onFake(t, 1, "ordered", func(ctx context.Context, world *ccl.Comm, device *fakeSession) (err error) {
		for range 200 {
			err = errors.Join(err, allReduce(ctx, world))
		}
		if made := device.eventCount(); made > 50 {
			return fmt.Errorf("%d events for 200 operations", made)
		}
		return err
	})
}
