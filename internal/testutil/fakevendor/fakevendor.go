// Package fakevendor gives tests C libraries that offer the vendors' interfaces
// over host memory, so that the backends' cgo code runs with no device. They
// refuse what the vendors' documents forbid, their device addresses fault on the
// host, and their streams run late. They are never shipped and never timed.
package fakevendor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
)

// Config describes a simulated node.
type Config struct {
	// Vendor is discover.NVIDIA, discover.AMD or discover.Ascend.
	Vendor string
	// Devices is at most 16.
	Devices      int
	NoPeerAccess bool
	// Kernels is the path of a library with host versions of kernels: see c/kernel.h.
	Kernels string
	// Log is a file to which every process adds its calls, for [ReadLog].
	Log string
}

var libraries = map[string]map[string]string{
	discover.NVIDIA: {"CUDA": "libcuda.so.1", "NCCL": "libnccl.so.2", "RELATIVE": "librelative.so"},
	discover.AMD:    {"HIP": "libamdhip64.so", "HIPRTC": "libhiprtc.so", "RCCL": "librccl.so"},
	discover.Ascend: {"ASCENDCL": "libascendcl.so", "HCCL": "libhccl.so"},
}

// Dir builds the doubles and returns their folder.
func Dir(t testing.TB) string {
	t.Helper()
	return filepath.Dir(testutil.Make(t, "build/doubles/built"))
}

// Environ returns the NAME=value pairs under which gorun, its plugins and its ranks see that node.
func Environ(t testing.TB, config Config) []string {
	t.Helper()
	peerAccess := 1
	if config.NoPeerAccess {
		peerAccess = 0
	}
	environ := []string{
		fakesysfs.New(t).Add(config.Vendor, config.Devices).Variable(),
		fmt.Sprint("GORUN_DOUBLE_DEVICES=", config.Devices),
		fmt.Sprint("GORUN_DOUBLE_PEER_ACCESS=", peerAccess),
		"GORUN_DOUBLE_KERNELS=" + config.Kernels,
		"GORUN_DOUBLE_LOG=" + config.Log,
	}
	for name, file := range libraries[config.Vendor] {
		environ = append(environ, "GORUN_"+name+"_LIBRARY="+filepath.Join(Dir(t), file))
	}
	return environ
}

// Setenv puts [Environ] into this process until the test ends.
func Setenv(t testing.TB, config Config) {
	t.Helper()
	for _, pair := range Environ(t, config) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// Call is one line of the log.
type Call struct {
	PID, Device int
	// Name is the vendor's function, or "refused" after a call that broke a rule.
	Name string
	// Stream is the vendor's handle: 0 is the default stream. A Priority below 0 is high.
	Stream   uint64
	Priority int
	Bytes    int
}

// ReadLog returns the calls that used a stream or made or freed something, in order.
func ReadLog(t testing.TB, path string) []Call {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var calls []Call
	for line := range strings.Lines(string(text)) {
		var c Call
		if _, err := fmt.Sscan(line, &c.PID, &c.Device, &c.Name, &c.Stream, &c.Priority, &c.Bytes); err != nil {
			t.Fatalf("%s: %q: %v", path, line, err)
		}
		calls = append(calls, c)
	}
	return calls
}
