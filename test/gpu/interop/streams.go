//go:build cgo

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
)

// useEachStream makes calls that a double's log tells apart by their bytes:
// 101 to 106 by the policy, 201 and 202 on streams 1 and 2, 200 on stream 0,
// a send and receive of 301 and 302, and in rank placement 400 on stream 1's handle as the caller's own.
func useEachStream(ctx context.Context, world *ccl.Comm) error {
	buffer := must(world.Alloc(ctx, ccl.Int8, 4096))
	allReduce := func(stream ccl.Stream, offset, n int) *ccl.Work {
		x := buffer.Range(offset, offset+n)
		return stream.AllReduce(x, x, ccl.Sum)
	}
	var works []*ccl.Work
	for i := range 6 {
		works = append(works, allReduce(world.Stream(ccl.PolicyStream), 128*i, 101+i))
	}
	for number := range 3 {
		works = append(works, allReduce(world.Stream(number), 1024+256*number, 200+number))
	}
	policy, peer := world.Stream(ccl.PolicyStream), 1-world.Rank()
	for sender := range 2 {
		if x := buffer.Range(2048+512*sender, 2048+512*sender+301+sender); sender == world.Rank() {
			works = append(works, policy.Send(x, peer))
		} else {
			works = append(works, policy.Recv(x, peer))
		}
	}
	if world.Setup().Placement == env.PlacementRank {
		works = append(works, allReduce(world.DeviceStream(must(world.Stream(1).Handle(ctx))), 3072, 400))
	}
	for _, work := range works {
		need(work.Wait(ctx))
	}
	return nil
}

// splitAndClose makes a communicator in reverse order, twice at once, and does so three times.
func splitAndClose(ctx context.Context, world *ccl.Comm) error {
	x := must(world.Alloc(ctx, ccl.Int32, 1))
	for range 3 {
		pair := [2]*ccl.Comm{must(world.Split(ctx, 0, -world.Rank())), must(world.Split(ctx, 0, -world.Rank()))}
		for _, comm := range pair {
			value := []int32{int32(world.Rank())}
			need(comm.Copy(ctx, x, ccl.Slice(value)))
			need(comm.Broadcast(ctx, x, 0))
			need(comm.Copy(ctx, ccl.Slice(value), x))
			if int(value[0]) != world.Size()-1 {
				return fmt.Errorf("the split's rank 0 is world rank %d", value[0])
			}
			need(comm.Close())
		}
	}
	return nil
}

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

// crashWhileOthersWait kills the last rank, and prints what the others' collective returns.
func crashWhileOthersWait(ctx context.Context, world *ccl.Comm) error {
	signal.Ignore(syscall.SIGTERM) // gorun stops the survivors
	x := must(world.Alloc(ctx, ccl.Float32, 1024))
	need(world.AllReduce(ctx, x, x, ccl.Max))
	need(world.Barrier(ctx))
	if world.Rank() == world.Size()-1 {
		need(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	fmt.Println("survivor:", world.AllReduce(ctx, x, x, ccl.Max))
	return nil
}

// stallOneRank keeps the last rank out of a collective, for the watchdog to find.
func stallOneRank(ctx context.Context, world *ccl.Comm) error {
	x := must(world.Alloc(ctx, ccl.Float32, 1024))
	if world.Rank() == world.Size()-1 {
		time.Sleep(time.Hour)
	}
	return world.AllReduce(ctx, x, x, ccl.Max)
}

// disagreeOnCount makes a mistake at which the vendors' libraries hang.
func disagreeOnCount(ctx context.Context, world *ccl.Comm) error {
	x := must(world.Alloc(ctx, ccl.Float32, 1024+world.Rank()))
	return world.AllReduce(ctx, x, x, ccl.Max)
}

// unsharedMemoryAndStream is for a plugin that cannot reach the program's memory or follow its streams.
func unsharedMemoryAndStream(ctx context.Context, world *ccl.Comm) error {
	own, allocated := ccl.Wrap(0x1000, ccl.Float32, 4), must(world.Alloc(ctx, ccl.Float32, 4))
	for _, err := range []error{
		world.AllReduce(ctx, own, own, ccl.Max),
		world.DeviceStream(0x2000).AllReduce(allocated, allocated, ccl.Max).Wait(ctx),
	} {
		if !errors.Is(err, ccl.ErrRefused) || !strings.Contains(err.Error(), "--placement rank") {
			return errors.Join(errors.New("no refusal with the remedy"), err)
		}
	}
	return world.AllReduce(ctx, allocated, allocated, ccl.Max)
}
