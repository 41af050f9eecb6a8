package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

// probeUntil returns once a probe of peer finds a send or fails.
func probeUntil(ctx context.Context, c *ccl.Comm, peer int) error {
	for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
		if found, err := c.Probe(peer); found || err != nil {
			return err
		}
	}
	return ctx.Err()
}

func TestProbeFindsEachSendOnceAndThenTheDeparture(t *testing.T) {
	counts := []int{1, 300_000, 0, 5000}
	message := func(count int) []int32 { return series(count, func(i int) int { return count - i }) }
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		job := launchertest.Start(t, launchertest.Options{Nodes: nodes})
		onJob(t, job, func(ctx context.Context, world *ccl.Comm) error {
			for _, count := range counts {
				if world.Rank() == 0 {
					err := errors.Join(world.Barrier(ctx), world.Send(ctx, ccl.Slice(message(count)), 1))
					if err != nil {
						return err
					}
					continue
				}
				if found, err := world.Probe(0); found || err != nil {
					return fmt.Errorf("before the send of %d, a probe gave %v: %w", count, found, err)
				}
				got := make([]int32, count)
				err := errors.Join(world.Barrier(ctx), probeUntil(ctx, world, 0), world.Recv(ctx, ccl.Slice(got), 0))
				if err != nil || !slices.Equal(got, message(count)) {
					return fmt.Errorf("the message of %d is wrong: %w", count, err)
				}
			}
			if world.Rank() == 0 {
				return nil
			}
			if err := probeUntil(ctx, world, 0); err == nil || world.Err() != nil {
				return fmt.Errorf("after rank 0 had left, a probe gave %w, and the world %w", err, world.Err())
			}
			_, err := world.Probe(2)
			return expect(err, ccl.ErrInvalid, "not one of the 2 ranks")
		})
	}
}
