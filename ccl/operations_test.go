package ccl_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func running(suite ccltest.Suite) rankBody {
	return func(ctx context.Context, world *ccl.Comm) error {
		_, err := suite.Run(ctx, world)
		return err
	}
}

func TestEveryOperationMatchesTheSerialReference(t *testing.T) {
	for ranks := 1; ranks <= 9; ranks++ {
		suite := ccltest.Suite{
			Seed: uint64(ranks), Rounds: testutil.Rounds(10), Steps: 60, MaxCount: 200_000 / (ranks * ranks),
			RankOrder: true,
		}
		t.Run(fmt.Sprint(ranks, " ranks in the rank"), func(t *testing.T) { onRanks(t, ranks, running(suite)) })
		if testutil.Sampled(3, ranks-2) {
			t.Run(fmt.Sprint(ranks, " ranks in plugins"), func(t *testing.T) {
				onJob(t, pluginJob(t, ranks), running(suite))
			})
		}
	}
}

func TestEveryTypeAndReduction(t *testing.T) {
	onRanks(t, 3, func(ctx context.Context, world *ccl.Comm) error {
		for _, kind := range []backend.Kind{backend.AllReduce, backend.Reduce, backend.ReduceScatter,
			backend.ReduceScatterV} {
			for typ := ccl.Int8; typ <= ccl.Float64; typ++ {
				for r := ccl.Sum; r <= ccl.Avg; r++ {
					c := ccltest.Case{Kind: kind, Type: typ, Reduction: r, Count: 131, Root: 1,
						Memory: ccltest.MixedHost, RankOrder: true, Seed: uint64(typ)}
					if err := ccltest.Check(ctx, world, c); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

func TestEveryOperationAcrossNodes(t *testing.T) {
	job := launchertest.Start(t, launchertest.Options{Nodes: []int{0, 0, 0, 1, 2}})
	onJob(t, job, running(ccltest.Suite{Seed: 7, Rounds: testutil.Rounds(6), Steps: 60, MaxCount: 20_000}))
}

func TestEveryPolicyOnTheHost(t *testing.T) {
	for _, policy := range []env.StreamPolicy{env.PolicyDefault, env.PolicyDedicated, env.PolicyMulti} {
		t.Run(string(policy), func(t *testing.T) {
			suite := ccltest.Suite{Seed: 3, Rounds: testutil.Rounds(6), MaxCount: 5000, RankOrder: true}
			onRanks(t, 3, running(suite), ccl.WithStreamPolicy(policy))
		})
	}
}

func TestRandomProgramsGiveTheSerialResult(t *testing.T) {
	onRanks(t, 5, func(ctx context.Context, world *ccl.Comm) error {
		for seed := range uint64(testutil.Rounds(20)) {
			if err := ccltest.Program(ctx, world, seed, 100, 3000); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestSplitOrdersByKeyAndLeavesOutNoColor(t *testing.T) {
	onRanks(t, 5, func(ctx context.Context, world *ccl.Comm) error {
		color := []int{0, 1, 0, ccl.NoColor, 0}[world.Rank()]
		part, err := world.Split(ctx, color, -world.Rank()/3)
		if err != nil || (part == nil) != (color == ccl.NoColor) {
			return fmt.Errorf("color %d gave %v, %w", color, part, err)
		}
		if part == nil {
			return nil
		}
		got, want := make([]int, part.Size()), [][]int{{4, 0, 2}, {1}}[color]
		if err := part.AllGather(ctx, ccl.Slice(got), ccl.Slice([]int{world.Rank()})); err != nil {
			return err
		}
		if !slices.Equal(got, want) || !slices.Equal(part.Members(), want) {
			return fmt.Errorf("gathered %v from members %v, want %v", got, part.Members(), want)
		}
		return part.Close()
	})
}

func TestOnlyASubgroupsMembersTakePart(t *testing.T) {
	for _, name := range []string{"shm", "ordered"} {
		onRanks(t, 3, func(ctx context.Context, world *ccl.Comm) error {
			if world.Rank() == 1 {
				return expect(second(world.Subgroup(ctx, []int{2, 0})), ccl.ErrInvalid, "among them the caller's")
			}
			for range 2 {
				pair, err := world.Subgroup(ctx, []int{2, 0})
				if err != nil || pair.Rank() != 1-world.Rank()/2 {
					return fmt.Errorf("got %v, %w", pair, err)
				}
				if err := running(ccltest.Suite{Rounds: 1, MaxCount: 100})(ctx, pair); err != nil {
					return err
				}
			}
			return nil
		}, ccl.WithBackend(name))
	}
}

func TestEachInitJoinsAFreshWorld(t *testing.T) {
	job := launchertest.Local(t, 3)
	for seed := range uint64(3) {
		onJob(t, job, running(ccltest.Suite{Seed: seed, Rounds: 1, MaxCount: 100}))
	}
}

func TestAWorldOfOneOutsideAnyLauncher(t *testing.T) {
	world, err := ccl.Init(t.Context(), ccl.WithEnv(func(string) string { return "" }), ccl.WithBackend("shm"))
	if err != nil {
		t.Fatal(err)
	}
	defer world.Close()
	if world.Size() != 1 {
		t.Fatalf("size %d", world.Size())
	}
	if err := running(ccltest.Suite{Rounds: 2, Steps: 10, MaxCount: 100})(t.Context(), world); err != nil {
		t.Fatal(err)
	}
}
