// Worker times gorun's collectives for bench/collectives. It takes the same
// arguments and the same steps as ../peers/mpi.c:
//
//	worker MILLISECONDS OPERATION:BYTES...
//
// BYTES is the size of one rank's share. An operation that ends in "-heap" uses
// the shared heap. For each case rank 0 prints "result OPERATION:BYTES MICROSECONDS".
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
)

// batches is the number of timed loops whose median is a case's result.
const batches = 5

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal("worker: ", err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errors.New("usage: worker MILLISECONDS OPERATION:BYTES")
	}
	budget, err := time.ParseDuration(args[0] + "ms")
	if err != nil {
		return err
	}
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	for _, name := range args[1:] {
		seconds, err := measure(ctx, world, name, budget.Seconds())
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if world.Rank() == 0 {
			fmt.Printf("result %s %.4f\n", name, seconds*1e6)
		}
	}
	return nil
}

// value is element i of a rank's input. Sums of these are exact in float32.
func value(rank, i int) float32 { return float32(i%1021 + rank) }

// trial is one case on one rank.
type trial struct {
	dst, src ccl.Buffer
	// call performs the operation for the i-th time.
	call func(i int) error
	// want is element i of the result.
	want func(i int) float32
}

func (t *trial) define(ctx context.Context, world *ccl.Comm, operation string, count int) (dstCount, srcCount int) {
	rank, size := world.Rank(), world.Size()
	total := func(i int) float32 { return float32(size)*value(0, i) + float32(size*(size-1)/2) }
	switch operation {
	case "allreduce":
		t.call, t.want = func(int) error { return world.AllReduce(ctx, t.dst, t.src, ccl.Sum) }, total
	case "allgather":
		t.call = func(int) error { return world.AllGather(ctx, t.dst, t.src) }
		t.want = func(i int) float32 { return value(i/count, i%count) }
		return count * size, count
	case "reducescatter":
		t.call = func(int) error { return world.ReduceScatter(ctx, t.dst, t.src, ccl.Sum) }
		t.want = func(i int) float32 { return total(rank*count + i) }
		return count, count * size
	case "broadcast":
		t.call = func(i int) error { return world.Broadcast(ctx, t.dst, i%size) }
		t.want = func(i int) float32 { return value(0, i) }
	case "sendrecv":
		t.call = func(i int) error {
			if i%2 == rank%2 {
				return world.Send(ctx, t.src, rank^1)
			}
			return world.Recv(ctx, t.dst, rank^1)
		}
		t.want = func(i int) float32 { return value(rank^1, i) }
	}
	return count, count
}

func allocate(ctx context.Context, world *ccl.Comm, heap bool, count int) (b ccl.Buffer, data []float32, err error) {
	if !heap {
		data = make([]float32, count)
		return ccl.Slice(data), data, nil
	}
	if b, err = world.AllocHost(ctx, ccl.Float32, count); err == nil {
		data, err = ccl.View[float32](b)
	}
	return b, data, err
}

// measure returns the seconds that one call takes on the slowest rank.
func measure(ctx context.Context, world *ccl.Comm, name string, budget float64) (_ float64, err error) {
	operation, size, _ := strings.Cut(name, ":")
	operation, heap := strings.CutSuffix(operation, "-heap")
	bytes, err := strconv.Atoi(size)
	var t trial
	dstCount, srcCount := t.define(ctx, world, operation, bytes/4)
	if err != nil || bytes < 4 || t.call == nil {
		return 0, errors.New("no such case")
	}
	var dst, src []float32
	if t.dst, dst, err = allocate(ctx, world, heap, dstCount); err != nil {
		return 0, err
	}
	if t.src, src, err = allocate(ctx, world, heap, srcCount); err != nil {
		return 0, err
	}
	if heap {
		defer func() { err = errors.Join(err, t.dst.Free(), t.src.Free()) }()
	}
	for i := range src {
		src[i] = value(world.Rank(), i)
	}

	calls := 2
	for {
		seconds, err := t.loop(ctx, world, calls)
		if err != nil {
			return 0, err
		}
		if seconds >= budget/batches/2 {
			break
		}
		calls *= 2
	}
	if clear(dst); operation == "broadcast" {
		copy(dst, src)
	}
	times := make([]float64, batches)
	for i := range times {
		if times[i], err = t.loop(ctx, world, calls); err != nil {
			return 0, err
		}
	}
	for i, got := range dst {
		if got != t.want(i) {
			return 0, fmt.Errorf("element %d is %v on rank %d, not %v", i, got, world.Rank(), t.want(i))
		}
	}
	slices.Sort(times)
	return times[batches/2] / float64(calls), nil
}

// loop returns the seconds that so many calls in a row take on the slowest rank.
func (t *trial) loop(ctx context.Context, world *ccl.Comm, calls int) (float64, error) {
	err := world.Barrier(ctx)
	start := time.Now()
	for i := 0; i < calls && err == nil; i++ {
		err = t.call(i)
	}
	seconds := []float64{time.Since(start).Seconds()}
	if err == nil {
		err = world.AllReduce(ctx, ccl.Slice(seconds), ccl.Slice(seconds), ccl.Max)
	}
	return seconds[0], err
}
