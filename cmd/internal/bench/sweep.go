package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
)

// Without --iters, each size and form is timed for about targetTime.
const (
	targetTime                   = 100 * time.Millisecond
	minIterations, maxIterations = 5, 100_000
)

// Run is one rank's part in a size sweep. Rank 0 prints the report.
func Run(ctx context.Context, o Options) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	if err := o.CheckRoot(world.Size()); err != nil {
		return err
	}
	shareBytes := operations[o.Op].shares(world.Size()) * o.Type.Size()
	var counts []int
	for _, size := range o.Sizes {
		counts = append(counts, max(size/shareBytes, min(size, 1)))
	}
	counts = slices.Compact(counts)
	b, err := NewBench(ctx, world, o, o.Op, slices.Max(counts))
	if err != nil {
		return err
	}
	report := NewReport(world, o, len(counts), []Column{
		{"size", "size", "(B)", 12, 0}, {"count", "count", "(elements)", 12, 0},
		{"type", "type", "", 9, 0}, {"redop", "redop", "", 6, 0}, {"root", "root", "", 5, 0},
		{"time_us", "time", "(us)", 11, 2}, {"algbw_gbps", "algbw", "(GB/s)", 8, 2},
		{"busbw_gbps", "busbw", "(GB/s)", 8, 2}, {"wrong", "#wrong", "", 7, 0},
		{"in_place_time_us", "in place", "(us)", 11, 2}, {"in_place_algbw_gbps", "algbw", "(GB/s)", 8, 2},
		{"in_place_busbw_gbps", "busbw", "(GB/s)", 8, 2}, {"in_place_wrong", "#wrong", "", 7, 0},
	})
	report.Describe(world)
	for _, count := range counts {
		row := []any{count * shareBytes, count, o.Type.String(), nil, nil}
		if b.kind.Reduces() {
			row[3] = o.Reduction.String()
		}
		if b.Rooted {
			row[4] = o.Root
		}
		for _, inPlace := range []bool{false, true} {
			if !b.HasForm(inPlace) {
				row = append(row, nil, nil, nil, nil)
				continue
			}
			b.Select(count, inPlace)
			seconds, wrong, err := b.measure(ctx)
			if err != nil {
				return err
			}
			bandwidth := float64(count*shareBytes) / seconds / 1e9
			row = append(row, seconds*1e6, bandwidth, bandwidth*b.busFactor(world.Size()), wrong)
			report.Wrong += wrong
		}
		report.Add(row...)
	}
	return errors.Join(report.Finish(), b.Free())
}

// measure returns the seconds that a call takes, and the wrong elements of one.
func (b *Bench) measure(ctx context.Context) (seconds float64, wrong int, err error) {
	repeat := func(times int) error {
		if b.call.Dst.OnDevice() { // as a program would: enqueue all, wait once
			s := b.world.Stream(ccl.PolicyStream)
			for range times {
				b.Start(s)
			}
			return s.Synchronize(ctx)
		}
		for range times {
			if err := b.call.Run(ctx, b.world); err != nil {
				return err
			}
		}
		return nil
	}
	if wrong, err = b.Check(ctx, func() error { return repeat(1) }); err != nil {
		return 0, 0, err
	}
	if err := repeat(b.options.Warmup); err != nil {
		return 0, 0, err
	}
	iterations := b.options.Iterations
	if iterations > 0 {
		seconds, err = Time(ctx, b.world, iterations, repeat)
		return seconds, wrong, err
	}
	for iterations = minIterations; ; iterations = min(int(1.2*targetTime.Seconds()/seconds), maxIterations) {
		seconds, err = Time(ctx, b.world, iterations, repeat)
		if err != nil || iterations == maxIterations || seconds*float64(iterations) > targetTime.Seconds()/2 {
			return seconds, wrong, err
		}
	}
}

// Time starts repeat on all ranks together, and returns the slowest rank's seconds for one iteration.
func Time(ctx context.Context, world *ccl.Comm, iterations int, repeat func(times int) error) (float64, error) {
	seconds := []float64{0}
	agree := func() error { return world.AllReduce(ctx, ccl.Slice(seconds), ccl.Slice(seconds), ccl.Max) }
	if err := agree(); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := repeat(iterations); err != nil {
		return 0, err
	}
	seconds[0] = time.Since(began).Seconds() / float64(iterations)
	err := agree()
	return seconds[0], err
}
