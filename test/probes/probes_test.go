// Package probes tests that gorun sees the NCCL and Gloo operations of unchanged programs.
package probes

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the scripts mostly wait
	os.Exit(m.Run())
}

func data(t *testing.T) string {
	return "DATA=" + filepath.Join(testutil.Root(t), "test", "probes", "testdata")
}

// caller builds the plugin, and the program that stands in for NCCL. gorun may be a race build in another folder.
func caller(t *testing.T) []string {
	plugins := filepath.Dir(testutil.Make(t, "bin/gorun-probe-nccl.so"))
	return []string{data(t), "GORUN_PLUGIN_PATH=" + plugins, "CALLER=" + testutil.Make(t, "build/probes/nccl-caller")}
}

func TestVariables(t *testing.T) {
	t.Parallel()
	script.Run(t, "testdata", caller(t)...)
}

func TestNCCL(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"v4", "v5"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			script.Run(t, "testdata/nccl", append(caller(t), "VERSION="+version)...)
		})
	}
}

func TestGloo(t *testing.T) {
	t.Parallel()
	python := "PYTHON=" + testutil.Peer(t, "torch/bin/python")
	script.Run(t, "testdata/gloo", data(t), python, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1")
}

func TestPythonHook(t *testing.T) {
	t.Parallel()
	script.Run(t, "testdata/python", "PYTHON="+testutil.Peer(t, "torch/bin/python"))
}
