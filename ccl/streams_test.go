package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
)

func TestAWaitingReceiveHoldsUpNoOtherStream(t *testing.T) {
	body := func(ctx context.Context, world *ccl.Comm) error {
		x, err := world.Alloc(ctx, ccl.Int32, 100)
		y, _ := world.Alloc(ctx, ccl.Int32, 100)
		if err != nil {
			return err
		}
		peer := 1 - world.Rank()
		receive := world.Stream(1).Recv(x, peer)
		if err := world.Stream(2).AllReduce(y, y, ccl.Sum).Wait(ctx); err != nil {
			return err
		}
		if finished, _ := receive.Poll(); finished {
			return errors.New("the receive finished before any send")
		}
		return errors.Join(world.Barrier(ctx), world.Send(ctx, y, peer), receive.Wait(ctx), x.Free(), y.Free())
	}
	t.Run("shm", func(t *testing.T) { onRanks(t, 2, body) })
	t.Run("shm plugin", func(t *testing.T) { onJob(t, pluginJob(t, 2), body) })
	t.Run("fallbacks", func(t *testing.T) { onRanks(t, 2, body, ccl.WithBackend("minimal")) })
}

func TestAfterHoldsTheStreamAndNotTheHost(t *testing.T) {
	onRanks(t, 1, func(ctx context.Context, world *ccl.Comm) error {
		gate, order := make(chan struct{}), ""
		first := world.Stream(1).Func("first", func() error { <-gate; order += "1"; return nil })
		world.Stream(2).After(first)
		second := world.Stream(2).Func("second", func() error { order += "2"; return nil })

		impatient, cancel := context.WithCancel(ctx)
		cancel()
		if err := expect(second.Wait(impatient), context.Canceled); err != nil {
			return err
		}
		close(gate)
		if err := second.Wait(ctx); err != nil || order != "12" {
			return fmt.Errorf("order %q, error %w", order, err)
		}
		return nil
	})
}

func TestPolicyFollowsStreamZeroAndEarlierWritesToTheBuffer(t *testing.T) {
	for _, policy := range []env.StreamPolicy{env.PolicyDefault, env.PolicyDedicated, env.PolicyMulti} {
		onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
			values, gate := make([]int32, 50_000), make(chan struct{})
			x := ccl.Slice(values)
			world.Stream(0).Func("fill", func() error { <-gate; values[0] = 1; return nil })
			for range 9 {
				world.Stream(ccl.PolicyStream).AllReduce(x, x, ccl.Sum)
			}
			close(gate)
			if err := world.AllReduce(ctx, x, x, ccl.Sum); err != nil || values[0] != 1024 {
				return fmt.Errorf("%s: got %d, error %w", policy, values[0], err)
			}
			return nil
		}, ccl.WithStreamPolicy(policy))
	}
}

func TestMultiGivesSendsAndReceivesTheirOwnStreams(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		in, out, s := []int{0}, []int{7}, world.Stream(ccl.PolicyStream)
		s.Recv(ccl.Slice(in), 1-world.Rank())
		s.Send(ccl.Slice(out), 1-world.Rank())
		if err := s.Synchronize(ctx); err != nil || in[0] != 7 {
			return fmt.Errorf("got %d, error %w", in[0], err)
		}
		return nil
	}, ccl.WithStreamPolicy(env.PolicyMulti))
}

func TestFreeWaitsForStartedOperations(t *testing.T) {
	onRanks(t, 1, func(ctx context.Context, world *ccl.Comm) error {
		x, _ := world.AllocHost(ctx, ccl.Int64, 1)
		view, err := ccl.View[int64](x)
		if err != nil {
			return err
		}
		view[0] = 42
		gate, got := make(chan struct{}), []int64{0}
		world.Stream(1).Func("gate", func() error { <-gate; return nil })
		work := world.Stream(1).Copy(ccl.Slice(got), x)
		err = x.Free()
		close(gate)
		if err := errors.Join(err, work.Wait(ctx)); err != nil || got[0] != 42 {
			return fmt.Errorf("got %d, error %w", got[0], err)
		}
		return nil
	})
}

func TestSynchronizeReportsAnUnwatchedErrorOnce(t *testing.T) {
	onRanks(t, 1, func(ctx context.Context, world *ccl.Comm) error {
		s := world.Stream(3)
		if s.Broadcast(ccl.Slice([]int{1}), 4).Wait(ctx) == nil {
			return errors.New("root 4 was accepted")
		}
		s.Broadcast(ccl.Slice([]int{1}), 5)
		s.Barrier()
		return errors.Join(expect(s.Synchronize(ctx), ccl.ErrInvalid, "root 5"), s.Synchronize(ctx))
	})
}
