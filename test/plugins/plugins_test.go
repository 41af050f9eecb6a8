// Package plugins_test drives plugins through the gorun command.
package plugins_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
)

const toy = "bin/examples/gorun-plugin-toy"

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // several tests wait for a time limit
	m.Run()
}

// gorun runs on a machine with no devices, unless environ gives it some.
func gorun(t *testing.T, environ []string, args ...string) testutil.Result {
	t.Helper()
	return testutil.Command{Env: append([]string{fakesysfs.New(t).Variable()}, environ...)}.Gorun(t, args...)
}

func withToy(t *testing.T, environ ...string) []string {
	return append(environ, env.VarPluginPath+"="+filepath.Dir(testutil.Make(t, toy)))
}

func TestAVendorsPluginIsFoundSetsTheRankCountAndWinsAuto(t *testing.T) {
	t.Parallel()
	show := []string{"sh", "-c", `echo "$GORUN_RANK of $GORUN_SIZE: $GORUN_BACKEND $GORUN_DEVICE"`}
	gorun(t, nil, show...).Want(0, `^0 of 1: shm -1\n$`)
	gorun(t, withToy(t), show...).Want(0, `0 of 3: toy 0`, `1 of 3: toy 1`, `2 of 3: toy 2`)
	gorun(t, withToy(t, "TOY_VISIBLE_DEVICES=0,2"), show...).Want(0, `1 of 2: toy 1`)
	allreduce := testutil.Make(t, "bin/examples/allreduce")
	gorun(t, withToy(t), allreduce).Want(0, `rank 2 of 3: .* is right \(backend toy\)`)
	gorun(t, withToy(t), "-np", "4", allreduce).Want(0, `rank 3 of 4: .* \(backend shm\)`,
		`toy needs a device for each`)
}

func TestTheExamplesOwnTestsPass(t *testing.T) {
	t.Parallel()
	example := testutil.Command{Dir: filepath.Join(testutil.Root(t), "examples", "plugin")}
	example.Run(t, "go", "test", "-count=1", "-vet=off", "./...").Want(0, `ok .*/toy`)
}

func TestList(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "gorun-plugin-junk"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	path := withToy(t)[0] + ":" + dir
	gorun(t, []string{path}, "plugin", "list").Want(0, `(?m)^toy +toy +3 +60 +/.*imaginary`,
		`(?m)^junk .*broken: .*chmod \+x`)
	gorun(t, []string{path}, "plugin", "list", "toy").Want(0, `operations +batch`, `option +toy.memory`)
	gorun(t, nil, "plugin", "list", "toy").Want(127, `plugin toy is not installed`, env.VarPluginPath)
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	testutil.Make(t, "bin/gorun-plugin-nccl")
	gorun(t, withToy(t), "doctor").Want(0, `toy 2 +Toy 1`, `toy: ready`, `auto takes toy, for up to 3 ranks`)
	gorun(t, withToy(t, "TOY_VISIBLE_DEVICES="), "doctor").
		Want(0, `toy: not usable\n.*\n +reason +no toy device is visible\n +remedy +unset TOY`,
			`auto takes shm, since no device is visible`)
	gpus := []string{fakesysfs.New(t).Add(discover.NVIDIA, 2).Variable(), discover.VarCUDA + "=1",
		"GORUN_CUDA_LIBRARY=/nowhere/libcuda.so.1"}
	gorun(t, gpus, "doctor").Want(0, `1 device hidden by CUDA_VISIBLE_DEVICES=1`,
		`nccl: not usable\n.*\n +reason .*No such file.*\n +remedy +\S`,
		`auto takes shm, since no backend for the nvidia devices is usable`)
}

func TestAMissingPluginStartsNoRank(t *testing.T) {
	t.Parallel()
	r := gorun(t, nil, "-np", "2", "--backend", "absent", "echo", "started")
	r.Want(2, `plugin absent is not installed`, env.VarPluginPath)
	if strings.Contains(r.Output(), "started") {
		t.Errorf("a rank ran:\n%s", r.Output())
	}
}

func TestAPluginRunsUnderAWrapperWithItsRanksVariables(t *testing.T) {
	t.Parallel()
	testutil.Make(t, "bin/gorun-plugin-shm")
	wrapper := `GORUN_PLUGIN_WRAPPER=sh -c 'echo "wrapping $GORUN_RANK $WORD" && "$@"' sh`
	gorun(t, []string{wrapper}, "-np", "2", "--backend", "shm", "--placement", "plugin", "env", "WORD=late",
		testutil.Make(t, "bin/examples/allreduce")).
		Want(0, `wrapping 0 late`, `wrapping 1 late`)
}

func TestAPluginRunsUnderGdb(t *testing.T) {
	t.Parallel()
	gdb := []string{"-np", "2", "--backend", "toy", "--plugin-wrapper",
		testutil.Program(t, "gdb") + " -batch -nx -ex run --args"}
	gorun(t, withToy(t), append(gdb, testutil.Make(t, "bin/examples/allreduce"))...).Want(0,
		`rank 1 of 2: .* is right \(backend toy\)`)
}

func TestAPluginGetsTheUsersProfilerButNotGorunsProbe(t *testing.T) {
	t.Parallel()
	wrapper := `GORUN_PLUGIN_WRAPPER=sh -c 'echo "profiler [$NCCL_PROFILER_PLUGIN]" && "$@"' sh`
	for profiler, want := range map[string]string{"/lib/gorun-probe-nccl.so": "", "mine": "mine"} {
		gorun(t, []string{wrapper}, "-np", "1", "--backend", "shm", "--placement", "plugin",
			"env", "NCCL_PROFILER_PLUGIN="+profiler, testutil.Make(t, "bin/examples/allreduce")).
			Want(0, `profiler \[`+want+`\]`)
	}
}
