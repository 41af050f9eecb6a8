package bindings_test

import (
	"math"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// installWheel builds the wheel, and installs it in a new environment with PyTorch and nothing of the repository.
func installWheel(t *testing.T) (bin string) {
	python, dir := testutil.Peer(t, "torch/bin/python"), t.TempDir()
	testutil.Make(t, "lib/libgorun.so")
	run(t, nil, python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "-w", dir,
		filepath.Join(testutil.Root(t), "bindings/python"))
	wheels, _ := filepath.Glob(filepath.Join(dir, "gorun-*-py3-none-linux_*.whl"))
	if len(wheels) != 1 {
		t.Fatalf("wheels: %v", wheels)
	}
	run(t, nil, python, "-m", "venv", "--system-site-packages", "--without-pip", filepath.Join(dir, "venv"))
	bin = filepath.Join(dir, "venv", "bin")
	run(t, nil, bin+"/python", "-m", "pip", "install", "--no-index", wheels[0])
	return bin
}

func TestTheWheel(t *testing.T) {
	bin, root := installWheel(t), testutil.Root(t)
	clean := []string{"PATH=/usr/bin:/bin", "PYTHONPATH=", "PYTHONDONTWRITEBYTECODE=1", "OMP_NUM_THREADS=1",
		"GLOO_SOCKET_IFNAME=lo"}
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
	t.Run("DDP follows Gloo", func(t *testing.T) {
		var curves [2][]float64
		for i, backend := range []string{"gorun", "gloo"} {
			ddp := filepath.Join(root, "examples/python/ddp.py")
			output := run(t, clean, append(torchrun, ddp, "--backend", backend)...)
			for _, match := range regexp.MustCompile(`loss (\S+)`).FindAllStringSubmatch(output, -1) {
				loss, _ := strconv.ParseFloat(match[1], 64)
				curves[i] = append(curves[i], loss)
			}
		}
		if len(curves[0]) != 6 || len(curves[1]) != 6 || !(curves[0][5] < curves[0][0]) {
			t.Fatalf("losses: %v", curves)
		}
		for i, loss := range curves[0] {
			if !(math.Abs(loss-curves[1][i]) <= 1e-4*loss) {
				t.Fatalf("losses on gorun and Gloo: %v", curves)
			}
		}
	})
	t.Run("overlap example", func(t *testing.T) {
		output := run(t, clean, append(torchrun, filepath.Join(root, "examples/python/overlap.py"))...)
		if !strings.Contains(output, "reduce-scatter:") {
			t.Errorf("it printed:\n%s", output)
		}
	})
}
