//go:build cgo

package main

import (
	"context"
	"errors"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
)

// followDefaultStream holds the default stream with the program's kernels in it. A collective that
// names no stream, or stream 0, must wait for those before it, and those after it for the collective.
func followDefaultStream(ctx context.Context, world *ccl.Comm) error {
	p := newProgram(world)
	p.stream = 0
	in, out := ccl.Wrap(uintptr(p.in), ccl.Uint8, count), ccl.Wrap(uintptr(p.out), ccl.Uint8, count)
	for i, stream := range []int{ccl.PolicyStream, 0, ccl.PolicyStream, 0} {
		round := i + 1
		need(p.WaitValue(p.stream, p.gateAddr, cudahip.AtLeast, uint32(round)))
		p.produce(round)
		work := world.Stream(stream).AllReduce(out, in, ccl.Sum)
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
