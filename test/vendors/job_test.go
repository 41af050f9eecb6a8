//go:build cgo

package vendors

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

// node runs gorun on a machine whose devices are a library's double.
type node struct {
	t       *testing.T
	library library
	environ []string
	log     string
}

func newNode(t *testing.T, l library, devices int, variables ...string) *node {
	t.Parallel()
	testutil.Make(t, "bin/gorun-plugin-"+l.backend)
	n := &node{t: t, library: l, log: filepath.Join(t.TempDir(), "log")}
	config := fakevendor.Config{Vendor: l.vendor, Devices: devices, Log: n.log}
	n.environ = append(fakevendor.Environ(t, config), variables...)
	return n
}

func (n *node) gorun(args ...string) (output string, code int) {
	n.t.Helper()
	r := testutil.Command{Dir: filepath.Dir(n.log), Env: n.environ}.Gorun(n.t, args...)
	return r.Output(), r.Code
}

func (n *node) succeeds(args ...string) {
	n.t.Helper()
	if output, code := n.gorun(args...); code != 0 {
		n.t.Fatalf("gorun %q exited with %d\n%s", args, code, output)
	}
}

func (n *node) fails(want []string, args ...string) {
	n.t.Helper()
	output, code := n.gorun(args...)
	if code == 0 || slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(output, text) }) {
		n.t.Fatalf("gorun %q exited with %d, and should have failed with %q\n%s", args, code, want, output)
	}
}

// job returns gorun's arguments for a program that the Makefile builds.
func (n *node) job(ranks int, placement, target string, args ...string) []string {
	flags := []string{"-np", strconv.Itoa(ranks), "--backend", n.library.backend, "--placement", placement}
	return slices.Concat(flags, []string{testutil.Make(n.t, target)}, args)
}

func (n *node) calls(suffix string) []fakevendor.Call {
	all := fakevendor.ReadLog(n.t, n.log)
	return slices.DeleteFunc(all, func(c fakevendor.Call) bool { return !strings.HasSuffix(c.Name, suffix) })
}

// withEachLibrary is forEachLibrary for tests that set no variable in this process, and so can overlap.
func withEachLibrary(t *testing.T, test func(*testing.T, library)) {
	t.Parallel()
	forEachLibrary(t, test)
}

func inBothPlacements(t *testing.T, test func(t *testing.T, l library, placement string)) {
	withEachLibrary(t, func(t *testing.T, l library) {
		t.Parallel()
		for _, placement := range []string{"plugin", "rank"} {
			t.Run(placement, func(t *testing.T) { test(t, l, placement) })
		}
	})
}

const interop = "build/gpu/interop"

func TestPluginCheck(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, l library) {
		newNode(t, l, 2).succeeds("plugin", "check", "-np", "2", testutil.Make(t, "bin/gorun-plugin-"+l.backend))
	})
}

func TestOperationSuite(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		n := newNode(t, l, 3)
		n.succeeds(n.job(3, placement, "build/gpu/opsuite", "-rounds", strconv.Itoa(testutil.Rounds(8)))...)
		if len(n.calls("AllGather")) == 0 {
			t.Error("the vendor's library saw no allgather")
		}
	})
}

func TestAutoGivesEachDeviceARank(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, l library) {
		n := newNode(t, l, 3)
		n.succeeds(testutil.Make(t, "bin/examples/allreduce"))
		used := map[int]bool{}
		for _, call := range n.calls("AllReduce") {
			used[call.Device] = true
		}
		if len(used) != 3 {
			t.Errorf("allreduce ran on devices %v", used)
		}
	})
}

func TestShareDevices(t *testing.T) {
	n := newNode(t, libraries[0], 1)
	args := n.job(3, "plugin", "bin/examples/allreduce")
	n.succeeds(append([]string{"--share-devices"}, args...)...)
	n.fails([]string{"--share-devices"}, args...)
}

func TestRanksThatPickOneGPUAreToldTheRemedy(t *testing.T) {
	n := newNode(t, libraries[0], 2)
	n.fails([]string{"Duplicate GPU", "--share-devices"},
		"-np", "2", "--backend", "nccl", "env", "CUDA_VISIBLE_DEVICES=1", testutil.Make(t, "bin/examples/allreduce"))
}

func TestUnusableLibraryStartsNoRank(t *testing.T) {
	for variable, want := range map[string]string{
		"GORUN_NCCL_LIBRARY=/nowhere/libnccl.so.2": "No such file",
		"GORUN_DOUBLE_NCCL_VERSION=21205":          "NCCL 2.12.5, which is too old",
	} {
		t.Run(want, func(t *testing.T) {
			n, witness := newNode(t, libraries[0], 2, variable), filepath.Join(t.TempDir(), "started")
			n.fails([]string{want, "set GORUN_NCCL_LIBRARY"}, "--backend", "nccl", "touch", witness)
			if _, err := os.Stat(witness); err == nil {
				t.Error("a rank started")
			}
		})
	}
}

func TestCallersMemoryStreamAndGraph(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		if l.backend == "hccl" && placement == "rank" {
			t.Skip("interop has no AscendCL code; the policy test passes HCCL a stream as the caller's")
		}
		n := newNode(t, l, 2)
		if l.backend == "hccl" {
			n.succeeds(n.job(2, placement, interop, "unshared")...)
			return
		}
		n.succeeds(n.job(2, placement, interop, "caller", "graph", "abort")...)
		imported := len(n.calls("IpcOpenMemHandle"))+len(n.calls("IpcOpenMemHandle_v2")) > 0
		if imported != (placement == "plugin") {
			t.Errorf("memory was imported: %v", imported)
		}
	})
}

func TestCommunicatorsAreSharedAndFreed(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		n := newNode(t, l, 2)
		n.succeeds(n.job(2, placement, interop, "splits")...)
		made := len(n.calls("CommInitRankConfig")) + len(n.calls("CommInitRootInfo"))
		freed := len(n.calls("CommDestroy"))
		if want := 2 * (1 + 3); made != want || freed != want {
			t.Errorf("%d communicators were made and %d destroyed, want %d", made, freed, want)
		}
	})
}

func TestSurvivorsNameAKilledRank(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		n := newNode(t, l, 3)
		output, code := n.gorun(n.job(3, placement, interop, "crash")...)
		named := 0
		for line := range strings.Lines(output) {
			if strings.HasPrefix(line, "survivor:") && strings.Contains(line, "rank 2") {
				named++
			}
		}
		if code != 128+9 || named != 2 {
			t.Errorf("exit code %d\n%s", code, output)
		}
	})
}

func TestWatchdogEndsAJobThatHangsInTheLibrary(t *testing.T) {
	inBothPlacements(t, func(t *testing.T, l library, placement string) {
		n := newNode(t, l, 2)
		job := n.job(2, placement, interop, "stall")
		output, code := n.gorun(append([]string{"--collective-timeout", "1s"}, job...)...)
		if code != 124 || !strings.Contains(output, "allreduce") || !strings.Contains(output, "rank 1") {
			t.Errorf("exit code %d\n%s", code, output)
		}
	})
}

func TestRanksThatDisagreeAreNamed(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, l library) {
		n := newNode(t, l, 2)
		n.fails([]string{"1024", "1025"}, n.job(2, "plugin", interop, "disagree")...)
	})
}

func TestCommunicatorsSpanNodes(t *testing.T) {
	withEachLibrary(t, func(t *testing.T, l library) {
		n := newNode(t, l, 3)
		// The nodes are this machine, so the ranks must not pick the same device.
		n.succeeds("--rsh", testutil.FakeSSH(t), "-H", "a:2,b:1", "--backend", l.backend,
			"sh", "-c", `GORUN_DEVICE=$GORUN_RANK exec "$0" splits`, testutil.Make(t, interop))
	})
}
