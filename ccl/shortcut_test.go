package ccl

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// The shortcut has checks of its own, which must accept exactly what a task's do.
func TestTheShortcutTakesWhatTasksTake(t *testing.T) {
	launchertest.Local(t, 2).Run(func(_ int, getenv func(string) string) error {
		c, err := Init(t.Context(), WithEnv(getenv))
		if err != nil {
			return err
		}
		defer c.Close()
		freed, err := c.AllocHost(t.Context(), Float32, 2)
		if err = errors.Join(err, freed.Free()); err != nil {
			return err
		}
		// With the communicator aborted, a call that is taken fails at once.
		if err := c.Barrier(t.Context()); err != nil && !errors.Is(err, ErrAborted) {
			return err
		}
		c.Abort(context.Canceled)

		memory := Slice(make([]float32, 8))
		buffers := []Buffer{{}, freed, memory.Range(3, 99), memory.Range(0, 2).As(Int32), Wrap(64, Float32, 2)}
		for lo := range 5 {
			buffers = append(buffers, memory.Range(lo, lo+1), memory.Range(lo, lo+2), memory.Range(lo, lo+4))
		}
		for i, dst := range buffers {
			for j, src := range buffers {
				for _, r := range []Reduction{0, Sum, Avg, Avg + 1} {
					for _, kind := range []backend.Kind{backend.AllReduce, backend.AllGather, backend.ReduceScatter} {
						task := c.collective(kind, &dst, &src, r, 0, nil, nil)
						if taken, _ := c.tryCollective(t.Context(), kind, &dst, &src, r,
							0); taken != (task.err == nil) {
							return fmt.Errorf("%v of buffers %d and %d with %v: taken is %v, but a task says %w", kind,
								i, j, r, taken, task.err)
						}
					}
				}
			}
			for _, rank := range []int{-1, 1 - c.Rank(), 2} {
				broadcast, _ := c.tryCollective(t.Context(), backend.Broadcast, &dst, &Buffer{}, 0, rank)
				send, _ := c.tryTransfer(t.Context(), &dst, rank, true)
				if valid := c.collective(backend.Broadcast, &dst, nil, 0, rank, nil,
					nil).err == nil; broadcast != valid || send != valid {
					return fmt.Errorf("buffer %d and rank %d: broadcast %v, send %v, want %v", i, rank, broadcast, send,
						valid)
				}
			}
		}
		return nil
	})
}

func TestCloseDuringACallThatTookTheShortcut(t *testing.T) {
	closed := make(chan struct{})
	launchertest.Local(t, 2).Run(func(rank int, getenv func(string) string) error {
		world, err := Init(t.Context(), WithEnv(getenv))
		if err != nil {
			return err
		}
		defer world.Close()
		c, err := world.Split(t.Context(), 0, rank)
		if err != nil {
			return err
		}
		x := []int32{int32(rank)}
		if rank == 1 {
			<-closed
			return c.Send(t.Context(), Slice(x), 0)
		}
		go func() {
			for !c.busy() {
				runtime.Gosched()
			}
			if err := c.Close(); err != nil {
				t.Error(err)
			}
			close(closed)
		}()
		if err := c.Recv(t.Context(), Slice(x), 1); err != nil || x[0] != 1 {
			return fmt.Errorf("received %d: %w", x[0], err)
		}
		<-c.freed
		return nil
	})
}
