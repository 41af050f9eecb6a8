// Package shell tests the subcommands that run inside a rank or watch a job, with real processes.
package shell

import (
	"context"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

// TestMain makes the test binary a faulty program too: see [misbehave].
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "misbehave" {
		if err := misbehave(context.Background(), os.Args[2]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	_ = flag.Set("test.parallel", "6") // the scripts mostly wait
	os.Exit(m.Run())
}

// misbehave has the last rank stay away from the second allreduce, or call another collective.
func misbehave(ctx context.Context, fault string) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	x, err := world.Alloc(ctx, ccl.Float32, 1024)
	if err != nil {
		return err
	}
	if err := world.AllReduce(ctx, x, x, ccl.Sum); err != nil {
		return err
	}
	if world.Rank() == world.Size()-1 {
		if fault == "disagree" {
			return world.Broadcast(ctx, x, 0)
		}
		time.Sleep(time.Hour)
	}
	return world.AllReduce(ctx, x, x, ccl.Sum)
}

func programs(t *testing.T) []string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return []string{"ALLREDUCE=" + testutil.Make(t, "bin/examples/allreduce"), "SELF=" + self}
}

func TestScripts(t *testing.T) { script.Run(t, "testdata", programs(t)...) }

func TestOnADouble(t *testing.T) {
	testutil.Make(t, "bin/gorun-plugin-nccl")
	double := fakevendor.Environ(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 3})
	script.Run(t, "testdata/device", append(programs(t), double...)...)
}
