package bindings_test

import (
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

var clean = []string{"PATH=/usr/bin:/bin", "PYTHONPATH=", "PYTHONDONTWRITEBYTECODE=1", "OMP_NUM_THREADS=1",
	"GLOO_SOCKET_IFNAME=lo"}

// installWheel builds the wheel, and installs it in a new environment with a peer's packages and nothing of the
// repository.
func installWheel(t *testing.T, peer string) (bin string) {
	python, dir := testutil.Peer(t, peer+"/bin/python"), t.TempDir()
	testutil.Make(t, "lib/libgorun.so")
	testutil.Make(t, "lib/libgorun-python.so")
	run(t, nil, python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "-w", dir,
		filepath.Join(testutil.Root(t), "bindings/python"))
	wheels, _ := filepath.Glob(filepath.Join(dir, "gorun-*-py3-none-manylinux_2_*.whl"))
	if len(wheels) != 1 {
		t.Fatalf("wheels: %v", wheels)
	}
	t.Run("runs on glibc 2.28", func(t *testing.T) {
		testutil.Peer(t, "sysroot")
		if !strings.Contains(wheels[0], "-manylinux_2_28_") { // the tag follows the symbols of the binaries
			t.Errorf("the wheel is %s", wheels[0])
		}
	})
	run(t, nil, python, "-m", "venv", "--system-site-packages", "--without-pip", filepath.Join(dir, "venv"))
	bin = filepath.Join(dir, "venv", "bin")
	run(t, nil, bin+"/python", "-m", "pip", "install", "--no-index", wheels[0])
	return bin
}

func TestTheWheel(t *testing.T) {
	bin, root := installWheel(t, "torch"), testutil.Root(t)
	torchrun := []string{bin + "/python", "-m", "gorun", "--nproc-per-node", "2"}

	t.Run("carries the plugins", func(t *testing.T) {
		output := run(t, clean, bin+"/gorun", "plugin", "list")
		if !strings.Contains(output, "nccl") || strings.Contains(output, root) {
			t.Errorf("plugin list printed:\n%s", output)
		}
	})
	t.Run("pytest", func(t *testing.T) {
		output := run(t, clean, bin+"/gorun", "-np", "3", "--tag-output", "-m", "pytest", "-q", "-x", "-p",
			"no:cacheprovider", filepath.Join(root, "bindings/python/tests"))
		if summaries := regexp.MustCompile(`\d+ passed.*`).FindAllString(output, -1); len(summaries) != 3 {
			t.Errorf("pytest printed:\n%s", output)
		} else {
			t.Log(summaries[0])
		}
	})
	t.Run("an outside vendor's device", func(t *testing.T) {
		tests := filepath.Join(root, "bindings/python/tests")
		outside := append(slices.Clone(clean), "PYTHONPATH="+tests,
			"GORUN_PLUGIN_PATH="+filepath.Dir(testutil.Make(t, "bin/examples/gorun-plugin-toy")),
			"GORUN_LIBRARY="+testutil.Make(t, "build/toy/libgorun.so"))
		testutil.Command{Env: outside}.Run(t, bin+"/gorun", "-np", "2", "--backend", "toy", "-m", "pytest", "-q", "-x",
			"--noconftest", "-p", "no:cacheprovider", filepath.Join(tests, "test_devices.py"),
			filepath.Join(root, "test/bindings/testdata/test_accelerator.py")).Want(0, `\d+ passed`)
	})
	t.Run("DDP example", func(t *testing.T) {
		ddp := filepath.Join(root, "examples/python/ddp.py")
		curve := losses(t, run(t, clean, append(torchrun, ddp)...))
		if testutil.Long() {
			sameLosses(t, curve, losses(t, run(t, clean, append(torchrun, ddp, "--backend", "gloo")...)))
			theirs := run(t, clean, bin+"/python", "-m", "torch.distributed.run", "--standalone", "--local-addr",
				"127.0.0.1", "--nproc-per-node", "2", ddp)
			sameLosses(t, curve, losses(t, theirs))
		}
	})
	for i, method := range []string{"fork", "spawn"} {
		t.Run("without gorun, by "+method, func(t *testing.T) {
			if !testutil.Sampled(2, i) {
				t.Skip("make test-long runs it")
			}
			script := filepath.Join(root, "test/bindings/testdata/spawned.py")
			testutil.Command{Env: clean}.Run(t, bin+"/python", script, method).
				Want(0, "rank 1 has 6", "rank 2 has 6", "rank 1 blames 0", "rank 2 blames 0", "nothing is left")
		})
	}
	t.Run("overlap example", func(t *testing.T) {
		output := run(t, clean, append(torchrun, filepath.Join(root, "examples/python/overlap.py"))...)
		if !strings.Contains(output, "reduce-scatter:") {
			t.Errorf("it printed:\n%s", output)
		}
	})
}

// losses returns those that a training run has printed, which must fall.
func losses(t *testing.T, output string) (curve []float64) {
	t.Helper()
	for _, match := range regexp.MustCompile(`loss (\d\S+)`).FindAllStringSubmatch(output, -1) {
		loss, _ := strconv.ParseFloat(match[1], 64)
		curve = append(curve, loss)
	}
	if len(curve) < 2 || !(curve[len(curve)-1] < curve[0]) {
		t.Fatalf("the loss does not fall:\n%s", output)
	}
	return curve
}

func sameLosses(t *testing.T, got, want []float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= 1e-4*b }) {
		t.Errorf("the losses are %v, want %v", got, want)
	}
}
