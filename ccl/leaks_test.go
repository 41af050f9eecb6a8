package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

// holdings is what the process, and so the ranks and their agent, has in use.
type holdings struct{ goroutines, files, segments, heapKiB int }

func held() holdings {
	runtime.GC()
	runtime.GC() // the first leaves the pools' contents
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, _ := os.ReadDir("/proc/self/fd")
	mappings, _ := os.ReadFile("/proc/self/maps")
	return holdings{runtime.NumGoroutine(), len(files), strings.Count(string(mappings), "memfd:gorun"),
		int(memory.HeapAlloc >> 10)}
}

// staysLevel runs cycle on every rank, and has rank 0 fail if the process then holds more than after a warm-up.
func staysLevel(ctx context.Context, world *ccl.Comm, cycles int, cycle func() error) error {
	var before holdings
	for i := range cycles {
		if err := cycle(); err != nil {
			return err
		}
		if i == 10 && world.Rank() == 0 {
			before = held()
		}
	}
	for deadline := time.Now().Add(patience / 10); world.Rank() == 0; time.Sleep(50 * time.Millisecond) {
		const slack, slackKiB = 8, 256
		now := held()
		if max(now.goroutines-before.goroutines, now.files-before.files, now.segments-before.segments) <= slack &&
			now.heapKiB-before.heapKiB <= slackKiB {
			break
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the process held %+v, and after %d cycles holds %+v", before, cycles, now)
		}
	}
	return world.Barrier(ctx)
}

// exercise uses a communicator in each way, and closes it with work pending.
func exercise(ctx context.Context, c *ccl.Comm) error {
	x := ccl.Slice([]int{1})
	err := allReduce(ctx, c)
	work := c.Stream(1).AllReduce(x, x, ccl.Sum)
	return errors.Join(err, c.Close(), work.Wait(ctx))
}

func TestCommunicatorsLeaveNothingBehind(t *testing.T) {
	onEachPath(t, 3, func(ctx context.Context, world *ccl.Comm) error {
		return staysLevel(ctx, world, 200, func() error {
			part, err := world.Split(ctx, world.Rank()%2, 0)
			if err != nil {
				return err
			}
			all, err := world.Subgroup(ctx, []int{2, 0, 1})
			if err != nil {
				return err
			}
			return errors.Join(exercise(ctx, part), exercise(ctx, all))
		})
	})
}

func TestWorldsLeaveNothingBehind(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	launchertest.Local(t, 2).Run(func(_ int, getenv func(string) string) error {
		first, err := ccl.Init(ctx, ccl.WithEnv(getenv))
		if err != nil {
			return err
		}
		defer first.Close()
		return staysLevel(ctx, first, 200, func() error {
			world, err := ccl.Init(ctx, ccl.WithEnv(getenv))
			if err != nil {
				return err
			}
			_, err = world.Split(ctx, 0, 0)
			return errors.Join(err, allReduce(ctx, world), world.Close())
		})
	})
}

func TestCloseEndsTheCallsOfOtherGoroutines(t *testing.T) {
	for round := range 8 {
		onEachPath(t, 2, func(ctx context.Context, world *ccl.Comm) error {
			var running sync.WaitGroup
			for _, call := range []func(*ccl.Comm) error{
				func(c *ccl.Comm) error { return allReduce(ctx, c) },
				func(c *ccl.Comm) error { return c.Stream(2).Barrier().Wait(ctx) },
				func(c *ccl.Comm) error { _, err := c.Split(ctx, 0, 0); return err },
				func(c *ccl.Comm) error { _, err := c.Subgroup(ctx, []int{c.Rank()}); return err },
			} {
				own, err := world.Split(ctx, 0, 0)
				if err != nil {
					break // the other rank has closed already
				}
				running.Go(func() {
					for call(own) == nil {
						runtime.Gosched()
					}
				})
			}
			time.Sleep(time.Duration(round) * 500 * time.Microsecond)
			err := world.Close()
			running.Wait()
			return err
		})
	}
}
