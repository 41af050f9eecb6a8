package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/schedule"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

func onRanks(t testing.TB, ranks int, body func(ctx context.Context, world *ccl.Comm) error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	launchertest.Local(t, ranks).Run(func(_ int, getenv func(string) string) error {
		world, err := ccl.Init(ctx, ccl.WithEnv(getenv))
		if err != nil {
			return err
		}
		return errors.Join(body(ctx, world), world.Close())
	})
}

func nothing(_, _ []ccl.Buffer) error { return nil }

// mix makes every output depend on every input's bits, slowly enough that a missing wait shows.
func mix(reads, writes []ccl.Buffer) error {
	if rand.IntN(8) == 0 {
		time.Sleep(100 * time.Microsecond)
	}
	out, err := ccl.View[float32](writes[0])
	result := make([]float32, len(out))
	for _, buffer := range reads {
		in, _ := ccl.View[float32](buffer)
		for i := range result {
			result[i] = 0.37*result[i] + 0.21*in[(i+1)%len(in)] + 0.1
		}
	}
	copy(out, result)
	return err
}

// randomGraph describes a step over state, with temporaries, overlapping ranges and two communicators.
func randomGraph(world, half *ccl.Comm, seed uint64, nodes int, state []float32) *schedule.Graph {
	random := rand.New(rand.NewPCG(seed, 0))
	g := schedule.New(world)
	all := g.Use(ccl.Slice(state))
	const unit = 12 // divides among the ranks of both communicators
	kept := func(n int) schedule.Value { lo := random.IntN(len(state) - n); return all.Range(lo, lo+n) }
	recent := []schedule.Value{kept(unit)}
	for i := range nodes {
		src := recent[len(recent)-1-random.IntN(min(len(recent), 6))]
		if random.IntN(3) == 0 {
			src = kept(unit * (1 + random.IntN(8)))
		}
		on, size, n := g, world.Size(), src.Len()
		if random.IntN(3) == 0 {
			on, size = g.On(half), half.Size()
		}
		dst := src
		switch choice := random.IntN(12); {
		case choice == 0:
			on.AllReduce(src, src, ccl.Avg)
		case choice == 1:
			on.Broadcast(src, 1)
		case choice == 2 && n < 500:
			dst = g.Temp(ccl.Float32, n*size)
			if rank := map[bool]int{true: world.Rank(), false: half.Rank()}[on == g]; i%2 == 0 {
				g.Copy(dst.Range(rank*n, (rank+1)*n), src)
				src = dst.Range(rank*n, (rank+1)*n)
			}
			on.AllGather(dst, src)
		case choice == 3 && n%(unit*size) == 0:
			dst = g.Temp(ccl.Float32, n/size)
			on.ReduceScatter(dst, src, ccl.Sum)
		case choice == 4:
			dst = g.Temp(ccl.Float32, n)
			on.AllToAll(dst, src)
		case choice == 5:
			dst = g.Temp(ccl.Float32, n)
			on.Shift(dst, src, -1)
		case choice < 8:
			dst = g.Temp(ccl.Float32, n)
			on.AllReduce(dst, src, ccl.Avg)
		default:
			if dst = kept(unit * 2); choice == 8 {
				dst = g.Temp(ccl.Float32, unit*(1+random.IntN(20)))
			}
			cost := time.Duration(1+random.IntN(20)+world.Rank()) * time.Microsecond
			g.Compute(schedule.Task{Name: fmt.Sprint("mix ", i), Reads: []schedule.Value{src, recent[len(recent)-1]},
				Writes: []schedule.Value{dst}, Cost: cost, Run: mix})
		}
		recent = append(recent, dst)
	}
	return g
}

func TestRandomGraphsGiveTheBitsOfProgramOrder(t *testing.T) {
	onRanks(t, 4, func(ctx context.Context, world *ccl.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, 0)
		if err != nil {
			return err
		}
		var combined, faster int
		graphs := testutil.Rounds(40)
		for seed := range uint64(graphs) {
			state := make([]float32, 3000)
			g := randomGraph(world, half, seed, 60, state)
			run := func(options schedule.Options) ([]float32, schedule.Prediction, error) {
				for i := range state {
					state[i] = float32(i%97) / float32(3+world.Rank())
				}
				plan, err := g.Compile(ctx, options)
				if err != nil {
					return nil, schedule.Prediction{}, err
				}
				err = errors.Join(plan.Run(ctx), plan.Run(ctx), sameOnEveryRank(ctx, world, plan.String()),
					plan.Close())
				return slices.Clone(state), plan.Prediction(), err
			}
			want, plain, err := run(schedule.Options{ProgramOrder: true})
			if err != nil {
				return err
			}
			for _, limit := range []int{0, plain.Memory, plain.Memory * 3 / 2} {
				got, p, err := run(schedule.Options{MemoryLimit: limit})
				if err != nil || !slices.Equal(got, want) || limit > 0 && p.Memory > limit || p.Time > plain.Time {
					return fmt.Errorf("seed %d, limit %d: same result %v, prediction %+v, error %w", seed, limit,
						slices.Equal(got, want), p, err)
				}
				combined += plain.Collectives - p.Collectives
				faster += min(int(plain.Time-p.Time), 1)
			}
		}
		if combined < graphs/2 || faster < graphs*5/2 {
			return fmt.Errorf("only %d collectives were combined and %d plans faster", combined, faster)
		}
		return nil
	})
}

func sameOnEveryRank(ctx context.Context, world *ccl.Comm, text string) error {
	first := []byte(text)
	if err := world.Broadcast(ctx, ccl.Slice(first), 0); err != nil || string(first) != text {
		return fmt.Errorf("this rank's schedule differs from rank 0's: %w", err)
	}
	return nil
}

func TestPrefetchHidesCommunicationWithinTheLimit(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		const layers, shard = 8, 1 << 18
		g := schedule.New(world)
		activations := []schedule.Value{g.Use(ccl.Slice([]float32{0}))}
		for range layers {
			weights := g.Temp(ccl.Float32, 2*shard)
			g.AllGather(weights, g.Use(ccl.Slice(make([]float32, shard))))
			g.Compute(schedule.Task{Name: "layer", Reads: []schedule.Value{weights}, Writes: activations,
				Cost: time.Millisecond, Run: nothing})
		}
		plan, err := g.Compile(ctx, schedule.Options{MemoryLimit: 2 * 8 * shard})
		if err != nil {
			return err
		}
		p := plan.Prediction()
		if oneGather := (p.ProgramOrder - layers*time.Millisecond) / layers; p.Stall != oneGather ||
			p.Memory != 2*8*shard {
			return fmt.Errorf("only the first allgather should stall: %+v\n%v", p, plan)
		}
		return errors.Join(plan.Run(ctx), plan.Close())
	})
}

func TestMeasuredCostsReplaceTheGuess(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		g, nap := schedule.New(world), time.Duration(world.Rank())*20*time.Millisecond
		g.Compute(schedule.Task{Name: "nap", Cost: time.Nanosecond,
			Run: func(_, _ []ccl.Buffer) error { time.Sleep(nap); return nil }})
		if err := g.Measure(ctx); err != nil {
			return err
		}
		plan, err := g.Compile(ctx, schedule.Options{})
		if err != nil || plan.Prediction().Time < 20*time.Millisecond {
			return fmt.Errorf("the slowest rank's time was not taken: %v, error %w", plan, err)
		}
		return plan.Close()
	})
}

func TestMistakesAreExplainedOnEveryRank(t *testing.T) {
	task := func(g *schedule.Graph, name string, writes ...schedule.Value) schedule.Node {
		return g.Compute(schedule.Task{Name: name, Writes: writes, Run: nothing})
	}
	for text, build := range map[string]func(g *schedule.Graph, x schedule.Value, rank int){
		"node 0 (a) waits for node 1 (b) waits for node 0 (a)": func(g *schedule.Graph, x schedule.Value, _ int) {
			a, b := task(g, "a", x), task(g, "b", x)
			g.Order(b, a)
		},
		"rank 0 has 0 nodes and rank 1 has 1": func(g *schedule.Graph, _ schedule.Value, rank int) {
			if rank == 1 {
				task(g, "a")
			}
		},
		"differ first in node 1 (allreduce)": func(g *schedule.Graph, x schedule.Value, rank int) {
			task(g, "a")
			g.AllReduce(x.Range(0, 1+rank), x.Range(0, 1+rank), ccl.Sum)
		},
		"no earlier node has written": func(g *schedule.Graph, x schedule.Value,
			_ int) {
			g.AllReduce(x, g.Temp(ccl.Int32, 4), ccl.Sum)
		},
		"do not fit 2 ranks": func(g *schedule.Graph, x schedule.Value, _ int) { g.AllGather(x, x) },
		"even in program order": func(g *schedule.Graph, _ schedule.Value,
			_ int) {
			task(g, "a", g.Temp(ccl.Int8, 5000))
		},
		"needs either Run or Launch": func(g *schedule.Graph, _ schedule.Value, _ int) { g.Compute(schedule.Task{}) },
		"Range(0, 9) is outside":     func(_ *schedule.Graph, x schedule.Value, _ int) { x.Range(0, 9) },
	} {
		onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
			g := schedule.New(world)
			build(g, g.Use(ccl.Slice(make([]int32, 4))), world.Rank())
			if _, err := g.Compile(ctx, schedule.Options{MemoryLimit: 4096}); !errors.Is(err, ccl.ErrInvalid) ||
				!strings.Contains(err.Error(), text) {
				return fmt.Errorf("want %q, got: %w", text, err)
			}
			return world.Barrier(ctx)
		})
	}
}

func TestAFailingTaskEndsTheRunOnEveryRank(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		g := schedule.New(world)
		x := g.Use(ccl.Slice([]int32{1}))
		g.Compute(schedule.Task{Name: "load", Writes: []schedule.Value{x}, Run: func(_, _ []ccl.Buffer) error {
			return []error{nil, errors.New("bad batch")}[world.Rank()]
		}})
		g.AllReduce(x, x, ccl.Sum)
		plan, err := g.Compile(ctx, schedule.Options{})
		if err == nil {
			err = errors.Join(plan.Run(ctx), plan.Close())
		}
		if err == nil || !strings.Contains(err.Error(), "bad batch") {
			return fmt.Errorf("got: %w", err)
		}
		return nil
	})
}

func TestNoCommunicatorPassesOnAFailedTasksOutput(t *testing.T) {
	for _, options := range []schedule.Options{{}, {ProgramOrder: true}} {
		onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
			twin, err := world.Split(ctx, 0, 0)
			if err != nil {
				return err
			}
			data := []int32{1}
			g := schedule.New(world)
			x := g.Use(ccl.Slice(data))
			g.On(twin).AllReduce(x, x, ccl.Max) // both ranks are in Run before the failure
			g.Compute(schedule.Task{Name: "load", Writes: []schedule.Value{x}, Run: func(_, _ []ccl.Buffer) error {
				time.Sleep(10 * time.Millisecond) // Run has started what follows
				return []error{nil, errors.New("bad batch")}[world.Rank()]
			}})
			g.On(twin).AllReduce(x, x, ccl.Sum)
			plan, err := g.Compile(ctx, options)
			if err == nil {
				err = errors.Join(plan.Run(ctx), plan.Close(), world.Close())
			}
			if err == nil || data[0] != 1 {
				return fmt.Errorf("with %+v the value is %d, and the error: %w", options, data[0], err)
			}
			return nil
		})
	}
}

func BenchmarkCompile10000Nodes(b *testing.B) {
	onRanks(b, 2, func(ctx context.Context, world *ccl.Comm) error {
		g := randomGraph(world, world, 1, 10_000, make([]float32, 100_000))
		plain, err := g.Compile(ctx, schedule.Options{ProgramOrder: true})
		for i := 0; i < b.N && err == nil; i++ {
			var plan *schedule.Plan
			if plan, err = g.Compile(ctx, schedule.Options{MemoryLimit: 2 * plain.Prediction().Memory}); err == nil {
				err = plan.Close()
			}
		}
		return err
	})
}
