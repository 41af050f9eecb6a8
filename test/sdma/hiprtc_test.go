package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// The hiprtc double compiles nothing, so this is all that shows the source to be valid on AMD.
func TestKernelsCompileWithRealHIPRTC(t *testing.T) {
	t.Parallel()
	compiler := filepath.Join(t.TempDir(), "compile")
	include, lib := testutil.Peer(t, "hip6-headers/hip-include"), testutil.Peer(t, "hip/lib")
	build := exec.Command("cc", "-D__HIP_PLATFORM_AMD__", "-I"+include, "-o", compiler, "testdata/compile.c",
		"-L"+lib, "-Wl,-rpath,"+lib, "-Wl,--allow-shlib-undefined", "-lhiprtc")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	source, err := os.Open(filepath.Join(testutil.Root(t), "plugins/sdma/kernel/reduce.cu"))
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	command := exec.CommandContext(t.Context(), compiler)
	command.Stdin = source
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}
