package main

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/devices/devicestest"
	"github.com/gorun-hpc/gorun/internal/testenv"
)

// TestScripts runs the scripts on a machine without devices, with gorun installed under all its names.
// $GPUS is a sysroot with four GPUs, and $TOY the example plugin.
func TestScripts(t *testing.T) {
	bin := t.TempDir()
	for _, name := range []string{"gorun", "torchrun", "mpirun", "mpiexec"} {
		if err := os.Symlink(testenv.Make(t, "bin/gorun"), filepath.Join(bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	variables := []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "TOY=" + testenv.Make(t, "bin/examples/gorun-plugin-toy"),
		devicestest.New(t).Variable(), "GPUS=" + devicestest.New(t).Add(devices.NVIDIA, 4).Root,
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", Deadline: time.Now().Add(5 * time.Minute),
		Setup: func(e *testscript.Env) error {
			e.Vars = append(e.Vars, variables...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "listen": listen},
	})
}

// exits CODE COMMAND... runs a command that must end with that very code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("got %v, want exit status %s", cmp.Or(err, errors.New("success")), args[0])
	}
}

// listen occupies a port until the script ends, and sets $PORT.
func listen(ts *testscript.TestScript, _ bool, _ []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Defer(func() { _ = listener.Close() })
	ts.Setenv("PORT", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
}
