package main

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

// TestScripts runs the scripts on a machine without devices, with gorun installed under all its names.
// $GPUS is a sysroot with four GPUs, $TOY the example plugin and $PORT a port in use.
func TestScripts(t *testing.T) {
	links := t.TempDir()
	for _, name := range []string{"torchrun", "mpirun", "mpiexec"} {
		if err := os.Symlink(testutil.GorunPath(t), filepath.Join(links, name)); err != nil {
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
		"TOY="+testutil.Make(t, "bin/examples/gorun-plugin-toy"),
		fakesysfs.New(t).Variable(), "GPUS="+fakesysfs.New(t).Add(discover.NVIDIA, 4).Root)
}
