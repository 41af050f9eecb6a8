// Package headers compiles the backends' declarations against the vendors' own headers.
package headers

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func compile(t *testing.T, check string, includes ...string) {
	t.Parallel()
	args := []string{"-std=c++17", "-fsyntax-only", "-w", "-DCHECK_" + check, "-I" + testutil.Root(t),
		"testdata/abi.cc"}
	for _, dir := range includes {
		args = append(args, "-I"+dir)
	}
	if output, err := exec.Command(testutil.Program(t, "g++"), args...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func cudaInclude(t *testing.T) string {
	return filepath.Dir(testutil.Peer(t, "cuda-headers/targets/x86_64-linux/include/cuda.h"))
}

func TestCUDA(t *testing.T) { compile(t, "CUDA", cudaInclude(t)) }

func TestNCCL(t *testing.T) {
	compile(t, "NCCL", cudaInclude(t), filepath.Dir(testutil.Peer(t, "cuda-headers/include/nccl.h")))
}

func TestHIP6(t *testing.T)   { compile(t, "HIP", testutil.Peer(t, "hip6-headers/hip-include")) }
func TestHIP7(t *testing.T)   { compile(t, "HIP", testutil.Peer(t, "hip7-headers/hip-include")) }
func TestHIPRTC(t *testing.T) { compile(t, "HIPRTC", testutil.Peer(t, "hip6-headers/hip-include")) }

// No distribution packages CANN's headers, so this one runs only where CANN is installed.
func TestCANN(t *testing.T) {
	home := os.Getenv("ASCEND_HOME_PATH")
	if home == "" {
		t.Skip("CANN is missing: ASCEND_HOME_PATH is not set")
	}
	compile(t, "CANN", filepath.Join(home, "include"))
}
