package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testenv"
)

// The hiprtc double compiles nothing, so this is all that shows the source to be valid on AMD.
func TestKernelsCompileWithRealHIPRTC(t *testing.T) {
	t.Parallel()
	compiler := filepath.Join(t.TempDir(), "compile")
	builds := func(library string) bool {
		return exec.Command("cc", "-D__HIP_PLATFORM_AMD__", "-o", compiler, "testdata/compile.c", library).Run() == nil
	}
	// Early versions of HIP hold hiprtc themselves.
	if !builds("-lhiprtc") && !builds("-lamdhip64") {
		testenv.Missing(t, "hiprtc (libamdhip64-dev)")
	}
	source, err := os.Open(filepath.Join(testenv.Root(t), "plugins/sdma/kernel/reduce.cu"))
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
