package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestAvgOfFloat16WhoseSumOverflows(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, world *ccl.Comm) error {
		values := slices.Repeat([]uint16{0x7900 + 0x100*uint16(world.Rank())}, 4)
		x, err := world.Alloc(ctx, ccl.Float16, len(values))
		if err != nil {
			return err
		}
		host := ccl.Slice(values).As(ccl.Float16)
		err = errors.Join(world.Copy(ctx, x, host), world.AllReduce(ctx, x, x, ccl.Avg), world.Copy(ctx, host, x))
		if got := values[3]; err == nil && got != 0x7980 {
			return fmt.Errorf("the average of 40960 and 49152 has the bits %#x", got)
		}
		for _, kind := range []backend.Kind{backend.Reduce, backend.ReduceScatter, backend.ReduceScatterV} {
			c := ccltest.Case{Kind: kind, Type: ccl.Float16, Reduction: ccl.Avg, Count: 131, Root: 1}
			err = errors.Join(err, ccltest.Check(ctx, world, c))
		}
		return err
	}, ccl.WithBackend("ordered"))
}
