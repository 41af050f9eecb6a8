// Worker times gorun's collectives for bench/collectives, in the same steps as ../peers/mpi.c.
//
// Rank 0 reads cases from its input, one a line, as OPERATION:BYTES, and answers
// each with "result MICROSECONDS". BYTES is the size of one rank's share. An
// operation that ends in "-heap" uses the shared heap. Between cases all ranks sleep.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
)

const (
	// A case's result is the median of this many timed loops, of at least
	// batchSeconds each. If two calls take longSeconds, one loop does.
	batches      = 5
	batchSeconds = 0.001
	longSeconds  = 0.004
	// Calls run untimed for this long first, since a process that has just woken is slower.
	warmSeconds = 0.015
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal("worker: ", err)
	}
}

func run(ctx context.Context) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	for input := bufio.NewScanner(os.Stdin); ; {
		line := make([]byte, 64)
		if world.Rank() == 0 && input.Scan() {
			copy(line, input.Bytes())
		}
		if err := world.Broadcast(ctx, ccl.Slice(line), 0); err != nil || line[0] == 0 {
			return err
		}
		name := strings.TrimRight(string(line), "\x00")
		seconds, err := measure(ctx, world, name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		// The next program starts at the answer, so this one must be quiet by then.
		runtime.GC()
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Printf("result %.4f\n", seconds*1e6)
		}
	}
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
func measure(ctx context.Context, world *ccl.Comm, name string) (_ float64, err error) {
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

	clear(dst) // so that its pages exist

	// A slow first loop must not leave so few calls that the barrier before them counts.
	calls, seconds := 2*min(max(512<<10/bytes, 1), 128), 0.0
	for warm := 0.0; warm < warmSeconds; warm += seconds {
		if seconds, err = t.loop(ctx, world, calls); err != nil {
			return 0, err
		}
		if seconds < batchSeconds {
			calls *= 2
		}
	}
	clear(dst)
	if operation == "broadcast" {
		copy(dst, src)
	}
	times := make([]float64, batches)
	if calls == 2 && seconds >= longSeconds {
		times = times[:1]
	}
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
	return times[len(times)/2] / float64(calls), nil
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
