// Package overlap is gorun bench --overlap: it times collectives alone, GEMMs
// alone, and both at once on two streams.
package overlap

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/bindings/cublas"
	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/cmd/internal/bench"
	"github.com/gorun-hpc/gorun/env"
)

const defaultIterations = 10

func column(key, title, unit string, width, decimals int) bench.Column {
	return bench.Column{Key: key, Title: title, Unit: unit, Width: width, Decimals: decimals}
}

var columns = []bench.Column{
	column("backend", "backend", "", 7, 0), column("operation", "operation", "", 14, 0),
	column("share", "share", "(B)", 10, 0), column("gemm", "GEMM", "(M=N=K)", 7, 0),
	column("collective_us", "collective", "(us)", 10, 1), column("algbw_gbps", "algbw", "(GB/s)", 7, 1),
	column("gemm_us", "GEMM", "(us)", 9, 1), column("joint_us", "joint", "(us)", 9, 1),
	column("speedup", "speed-up", "", 8, 2), column("wrong", "#wrong", "", 7, 0),
}

// sweeper is one backend's part of the run.
type sweeper struct {
	options bench.Options
	world   *ccl.Comm
	report  *bench.Report
	blas    *cublas.Multiplier
	// operand is both inputs of each GEMM, and product the output.
	operand, product uintptr
}

// Run is one rank's part. It joins a world for each backend in turn.
func Run(ctx context.Context, o bench.Options) error {
	ops := []string{"allgather", "reducescatter"}
	if o.Op != "" {
		ops = []string{o.Op}
	}
	var report *bench.Report
	for _, name := range o.Backends {
		world, err := ccl.Init(ctx, ccl.WithBackend(name), ccl.WithPlacement(env.PlacementRank))
		if err != nil {
			return err
		}
		if report == nil {
			report = bench.NewReport(world, o, len(o.Backends)*len(ops)*len(o.Sizes)*len(o.GEMMs), columns)
		}
		report.Describe(world)
		s := &sweeper{options: o, world: world, report: report}
		if err := errors.Join(s.run(ctx, ops), world.Close()); err != nil {
			return err
		}
	}
	return report.Finish()
}

func (s *sweeper) run(ctx context.Context, ops []string) (err error) {
	if s.operand, err = s.matrix(ctx); err != nil {
		return err
	}
	if s.product, err = s.matrix(ctx); err != nil {
		return err
	}
	if s.blas, err = cublas.Open(s.world.Setup().Device); err != nil {
		return err
	}
	alone := map[int]float64{}
	for _, n := range s.options.GEMMs {
		if alone[n], err = s.time(ctx, s.together(ctx, nil, n)); err != nil {
			return err
		}
	}
	for _, op := range ops {
		if err := s.sweep(ctx, op, alone); err != nil {
			return err
		}
	}
	return s.blas.Close()
}

// matrix returns random values for the largest GEMM. Zeros would run at a higher clock.
func (s *sweeper) matrix(ctx context.Context) (uintptr, error) {
	n := slices.Max(s.options.GEMMs)
	buffer, err := s.world.Alloc(ctx, ccl.BFloat16, n*n)
	values := make([]uint16, min(n*n, 1<<22))
	for i := range values {
		values[i] = uint16(math.Float32bits(rand.Float32()-0.5) >> 16)
	}
	for at := 0; at < n*n && err == nil; at += len(values) {
		length := min(len(values), n*n-at)
		err = s.world.Copy(ctx, buffer.Range(at, at+length), ccl.Slice(values[:length]).As(ccl.BFloat16))
	}
	if err != nil {
		return 0, err
	}
	return buffer.Pointer()
}

func (s *sweeper) sweep(ctx context.Context, op string, gemmAlone map[int]float64) error {
	width := s.options.Type.Size()
	b, err := bench.NewBench(ctx, s.world, s.options, op, slices.Max(s.options.Sizes)/width)
	if err != nil {
		return err
	}
	for _, size := range s.options.Sizes {
		total := b.Select(size/width, b.HasForm(true))
		alone, err := s.time(ctx, s.together(ctx, b, 0))
		if err != nil {
			return err
		}
		for _, n := range s.options.GEMMs {
			both := s.together(ctx, b, n)
			wrong, checkErr := b.Check(ctx, both)
			joint, timeErr := s.time(ctx, both)
			if err := cmp.Or(checkErr, timeErr); err != nil {
				return err
			}
			s.report.Wrong += wrong
			s.report.Add(s.world.Setup().Backend.Name, op, size/width*width, n, alone*1e6,
				float64(total)/alone/1e9, gemmAlone[n]*1e6, joint*1e6, (alone+gemmAlone[n])/joint, wrong)
		}
	}
	return b.Free()
}

// together returns a function that starts the collective, unless b is nil, and a GEMM, unless n is
// 0, and waits for both.
func (s *sweeper) together(ctx context.Context, b *bench.Bench, n int) func() error {
	compute, communication := s.world.Stream(1), s.world.Stream(2)
	product := cublas.Product{Type: ccl.BFloat16, M: n, N: n, K: n, C: s.product, A: s.operand, B: s.operand}
	return func() (err error) {
		var works []*ccl.Work
		if b != nil {
			works = append(works, b.Start(communication))
		}
		if n > 0 {
			works = append(works, compute.Launch("gemm", func(stream uintptr) error {
				return s.blas.Multiply(stream, product)
			}))
		}
		for _, work := range works {
			err = cmp.Or(err, work.Wait(ctx))
		}
		return err
	}
}

func (s *sweeper) time(ctx context.Context, once func() error) (float64, error) {
	repeat := func(times int) (err error) {
		for i := 0; i < times && err == nil; i++ {
			err = once()
		}
		return err
	}
	if err := repeat(max(s.options.Warmup, 1)); err != nil {
		return 0, err
	}
	return bench.Time(ctx, s.world, cmp.Or(s.options.Iterations, defaultIterations), repeat)
}
