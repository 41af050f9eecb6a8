//go:build cgo

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
)

const count = 1 << 16

// program holds what a framework would: a stream, and memory that gorun did not allocate.
type program struct {
	*cudahip.Device
	world  *ccl.Comm
	stream cudahip.Stream
	// in and out lie inside one allocation, as a caching allocator's tensors do.
	in, out uint64
	// results is pinned, so that copies to it are in stream order. So is gate.
	results  []byte
	gate     *atomic.Uint32
	gateAddr uint64
}

func newProgram(world *ccl.Comm) *program {
	p := &program{Device: must(must(cudahip.LoadDetected()).Open(world.Setup().Device)), world: world}
	p.stream = must(p.NewStream(false))
	base := must(p.Alloc(4 << 20))
	p.in, p.out = base+512, base+512+count
	memory := must(unix.Mmap(-1, 0, os.Getpagesize()+count, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_SHARED|unix.MAP_ANONYMOUS))
	p.gateAddr = must(p.Register(memory))
	p.gate, p.results = (*atomic.Uint32)(unsafe.Pointer(&memory[0])), memory[os.Getpagesize():]
	// Kernels load on first use, which may wait for a stream that the gate holds.
	need(p.Fill(p.stream, p.in, 0, count))
	need(p.allReduce().Err())
	need(p.Synchronize(p.stream))
	return p
}

func (p *program) allReduce() *ccl.Work {
	return p.allReduceOn(p.world.DeviceStream(uintptr(p.stream)))
}

func (p *program) allReduceOn(s ccl.Stream) *ccl.Work {
	in, out := ccl.Wrap(uintptr(p.in), ccl.Uint8, count), ccl.Wrap(uintptr(p.out), ccl.Uint8, count)
	return s.AllReduce(out, in, ccl.Sum)
}

// produce and consume stand for the program's kernels before and after a collective.
func (p *program) produce(round int) {
	need(p.Fill(p.stream, p.in, byte(round+p.world.Rank()), count))
}
func (p *program) consume() { need(p.Copy(p.stream, cudahip.HostAddress(p.results), p.out, count)) }

func (p *program) verify(round int) error {
	need(p.Synchronize(p.stream))
	n := p.world.Size()
	want := byte(n*round + n*(n-1)/2)
	for i, got := range p.results {
		if got != want {
			return fmt.Errorf("round %d: element %d is %d, want %d", round, i, got, want)
		}
	}
	return nil
}

// callersMemoryAndStream holds the stream while it enqueues, so a collective
// that ran out of its order would read old input, and a call that waited would hang.
func callersMemoryAndStream(ctx context.Context, world *ccl.Comm) error {
	p := newProgram(world)
	for round := 1; round <= 5; round++ {
		need(p.WaitValue(p.stream, p.gateAddr, cudahip.AtLeast, uint32(round)))
		p.produce(round)
		work := p.allReduce()
		p.consume()
		time.Sleep(10 * time.Millisecond)
		if done, err := work.Poll(); done {
			return errors.Join(errors.New("the collective ended before its stream reached it"), err)
		}
		p.gate.Store(uint32(round))
		if err := errors.Join(p.verify(round), work.Wait(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// followDefaultStream holds the default stream with the program's kernels in it. A collective that
// names no stream, or stream 0, must wait for those before it, and those after it for the collective.
func followDefaultStream(ctx context.Context, world *ccl.Comm) error {
	p := newProgram(world)
	p.stream = 0
	for i, stream := range []int{ccl.PolicyStream, 0, ccl.PolicyStream, 0} {
		round := i + 1
		need(p.WaitValue(p.stream, p.gateAddr, cudahip.AtLeast, uint32(round)))
		p.produce(round)
		work := p.allReduceOn(world.Stream(stream))
		if stream == ccl.PolicyStream {
			world.Stream(0).After(work)
		}
		p.consume()
		time.Sleep(50 * time.Millisecond)
		p.gate.Store(uint32(round))
		if err := errors.Join(p.verify(round), work.Wait(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// captureAndReplay expects a refusal with the remedy from a plugin, and the stream to be usable after it.
func captureAndReplay(_ context.Context, world *ccl.Comm) error {
	p := newProgram(world)
	graph, err := p.Capture(p.stream, func() error {
		err := p.allReduce().Err()
		p.consume()
		return err
	})
	replay := func() error { return p.LaunchGraph(p.stream, graph) }
	if world.Setup().Placement == env.PlacementPlugin {
		if !errors.Is(err, ccl.ErrRefused) || !strings.Contains(err.Error(), "--placement rank") {
			return errors.Join(errors.New("capture through a plugin was not refused with the remedy"), err)
		}
		replay = func() error { defer p.consume(); return p.allReduce().Err() }
	} else {
		need(err)
		defer p.DestroyGraph(graph) //nolint:errcheck // NCCL only needs it gone before Close
	}
	for round := 1; round <= 5; round++ {
		p.produce(round)
		need(replay())
		if err := p.verify(round); err != nil {
			return err
		}
	}
	return nil
}

// abortWhileWaiting leaves the other ranks' own streams in a collective that the last rank never joins.
func abortWhileWaiting(ctx context.Context, world *ccl.Comm) error {
	p := newProgram(world)
	last := world.Size() - 1
	hostOnly := ccl.Slice([]int32{0})
	need(world.AllReduce(ctx, hostOnly, hostOnly, ccl.Sum))
	if world.Rank() == last {
		time.Sleep(300 * time.Millisecond)
		world.Abort(errors.New("it gave up on purpose"))
		return nil
	}
	work := p.allReduce()
	need(p.Synchronize(p.stream))
	err := work.Wait(ctx)
	if culprit, named := ccl.Culprit(err); !named || culprit != last {
		return errors.Join(fmt.Errorf("the error does not name rank %d", last), err)
	}
	return nil
}
