//go:build cgo

package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/gorun-hpc/gorun/ccl"
)

// alternateCommunicators makes each kind of call on two communicators in turn. The first of each kind
// connects in the background, which crashes NCCL before 2.27 unless the two are called from different threads.
func alternateCommunicators(ctx context.Context, world *ccl.Comm) error {
	runtime.LockOSThread() // as a C or Python program calls from one thread
	defer runtime.UnlockOSThread()
	reversed := must(world.Split(ctx, 0, -world.Rank()))
	x, y := must(world.Alloc(ctx, ccl.Int32, 1)), must(world.Alloc(ctx, ccl.Int32, 1))
	for round := range 8 {
		for _, comm := range []*ccl.Comm{world, reversed} {
			n := comm.Size()
			next, previous := (comm.Rank()+1)%n, (comm.Rank()+n-1)%n
			value, want := []int32{int32(round + comm.Rank())}, round+previous
			need(comm.Copy(ctx, x, ccl.Slice(value)))
			if round%2 == 1 {
				need(comm.Batch(ctx, ccl.SendTo(x, next), ccl.RecvFrom(y, previous)))
			} else {
				need(comm.AllReduce(ctx, y, x, ccl.Max))
				want = round + n - 1
			}
			need(comm.Copy(ctx, ccl.Slice(value), y))
			if int(value[0]) != want {
				return fmt.Errorf("round %d gave %d, want %d", round, value[0], want)
			}
		}
	}
	return reversed.Close()
}
