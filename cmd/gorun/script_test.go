package main

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/devices/devicestest"
	"github.com/gorun-hpc/gorun/internal/testenv"
	"github.com/gorun-hpc/gorun/internal/testenv/script"
)

// TestScripts runs the scripts on a machine without devices, with gorun installed under all its names.
// $GPUS is a sysroot with four GPUs, $TOY the example plugin and $PORT a port in use.
func TestScripts(t *testing.T) {
	links := t.TempDir()
	for _, name := range []string{"torchrun", "mpirun", "mpiexec"} {
		if err := os.Symlink(testenv.Make(t, "bin/gorun"), filepath.Join(links, name)); err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	script.Run(t, "testdata/script",
		"PATH="+links+":"+os.Getenv("PATH"), "PORT="+strconv.Itoa(listener.Addr().(*net.TCPAddr).Port),
		"TOY="+testenv.Make(t, "bin/examples/gorun-plugin-toy"),
		devicestest.New(t).Variable(), "GPUS="+devicestest.New(t).Add(devices.NVIDIA, 4).Root)
}
