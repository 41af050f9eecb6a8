// Command sdma-bench measures the sdma backend against what the GPU can do, in
// the same run, and fails if a target is missed. It needs an NVIDIA GPU and cuBLAS:
//
//	gorun -np 2 --share-devices --backend sdma sdma-bench [staged] [peer]
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

// rounds is the number of times that each side of a comparison is measured, in turn.
const rounds = 5

// bench is one rank on one route. Its methods end the process on any failure.
type bench struct {
	*ccl.Comm
	ctx    context.Context
	device *cudahip.Device
}

var missed bool

func main() {
	measurements := map[string]func(*bench){"staged": staged, "peer": peer}
	routes := os.Args[1:]
	if len(routes) == 0 {
		routes = []string{"staged", "peer"}
	}
	for _, route := range routes {
		if measurements[route] == nil {
			check(fmt.Errorf("the arguments are staged and peer, not %q", route))
		}
		b := &bench{ctx: context.Background()}
		b.Comm = must(ccl.Init(b.ctx, ccl.WithBackend("sdma"), ccl.WithBackendOption("route", route)))
		b.device = must(must(cudahip.LoadDetected()).Open(b.Setup().Device))
		b.printf("%s route, %d ranks, %s placement, %s\n",
			route, b.Size(), b.Setup().Placement, b.Setup().Backend.Devices[b.Setup().Device].Model)
		measurements[route](b)
		check(b.Close())
	}
	if missed {
		os.Exit(1)
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "sdma-bench:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (b *bench) printf(format string, arguments ...any) {
	if b.Rank() == 0 {
		fmt.Printf(format, arguments...)
	}
}

// judge prints a percentage beside its bounds, which rank 0 enforces.
func (b *bench) judge(what string, percent float64, met bool, target string) {
	result := "met"
	if !met && b.Rank() == 0 {
		result, missed = "MISSED", true
	}
	b.printf("  %-44s %7.1f %%    target %s: %s\n", what, percent, target, result)
}

// series holds the seconds that one thing took in each round.
type series []float64

func (s series) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

func (b *bench) report(what string, s series, note string) {
	b.printf("  %-44s %7.3f ms   (%.3f to %.3f) %s\n", what, 1e3*s.median(), 1e3*slices.Min(s), 1e3*slices.Max(s), note)
}

func bandwidth(bytes int, s series) string {
	return fmt.Sprintf("%.1f GB/s", float64(bytes)/s.median()/1e9)
}

// timed starts run on all ranks together, and returns the slowest rank's seconds for each of its count repeats.
func (b *bench) timed(count int, run func(count int)) float64 {
	seconds := []float64{0}
	slowest := func() { check(b.AllReduce(b.ctx, ccl.Slice(seconds), ccl.Slice(seconds), ccl.Max)) }
	slowest()
	start := time.Now()
	run(count)
	seconds[0] = time.Since(start).Seconds() / float64(count)
	slowest()
	return seconds[0]
}

// repeat returns a run of one collective after another, with the next always enqueued.
func (b *bench) repeat(start func(ccl.Stream) *ccl.Work) func(count int) {
	return func(count int) {
		running := start(b.Stream(1))
		for range count - 1 {
			next := start(b.Stream(1))
			check(running.Wait(b.ctx))
			running = next
		}
		check(running.Wait(b.ctx))
	}
}

// patternLength is prime, so that a chunk in the wrong place shows.
const patternLength = 1_000_003

func pattern(rank, i int) float32 { return float32((i%patternLength + 1) * (rank + 1)) }

// fill gives float32 device memory this rank's pattern.
func (b *bench) fill(x ccl.Buffer) {
	values := make([]float32, x.Len())
	for i := range values {
		values[i] = pattern(b.Rank(), i)
	}
	check(b.Copy(b.ctx, x, ccl.Slice(values)))
}

func (b *bench) expect(what string, x ccl.Buffer, want func(i int) float32) {
	values := make([]float32, x.Len())
	check(b.Copy(b.ctx, ccl.Slice(values), x))
	for i, value := range values {
		if value != want(i) {
			check(fmt.Errorf("%s: element %d is %v on rank %d, not %v", what, i, value, b.Rank(), want(i)))
		}
	}
}

func (b *bench) expectGathered(x ccl.Buffer) {
	count := x.Len() / b.Size()
	for rank := range b.Size() {
		b.expect("allgather", x.Range(rank*count, (rank+1)*count), func(i int) float32 { return pattern(rank, i) })
	}
}

// latency reports a short in-place allgather, from the call to the result.
func (b *bench) latency(x ccl.Buffer) {
	const count = 1024
	dst, src := x.Range(0, count*b.Size()), x.Range(count*b.Rank(), count*(b.Rank()+1))
	var times series
	for range rounds {
		times = append(times, b.timed(100, func(count int) {
			for range count {
				check(b.Stream(1).AllGather(dst, src).Wait(b.ctx))
			}
		}))
	}
	b.report("in-place allgather of 4 KiB shards", times, "")
}
