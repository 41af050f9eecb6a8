package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

// machine is a node of test doubles, and the options under which sdma takes a route there.
type machine struct {
	fakevendor.Config
	options string
	peer    bool
}

var machines = map[string]machine{
	"CUDA with peer access":    {fakevendor.Config{Vendor: discover.NVIDIA, Devices: 3}, "", true},
	"CUDA without peer access": {fakevendor.Config{Vendor: discover.NVIDIA, Devices: 3, NoPeerAccess: true}, "", false},
	"HIP with peer access":     {fakevendor.Config{Vendor: discover.AMD, Devices: 3}, "", true},
	"HIP without peer access":  {fakevendor.Config{Vendor: discover.AMD, Devices: 3, NoPeerAccess: true}, "", false},
}

// smallBuffers makes modest lengths wrap around the slots, and take several reduction passes.
const smallBuffers = "--backend-opt chunk=16K --backend-opt scratch=1M "

// gorun runs flags, then a target of the Makefile with its arguments.
func (m machine) gorun(t *testing.T, flags, target string, args ...string) testutil.Result {
	t.Helper()
	testutil.Make(t, "bin/gorun-plugin-sdma")
	args = slices.Concat(strings.Fields(flags+" "+m.options), []string{testutil.Make(t, target)}, args)
	return testutil.Command{Env: fakevendor.Environ(t, m.Config)}.Gorun(t, args...)
}

// succeeds returns a job's calls to the doubles.
func (m machine) succeeds(t *testing.T, flags, target string, args ...string) []fakevendor.Call {
	t.Helper()
	m.Log = filepath.Join(t.TempDir(), "log")
	m.gorun(t, flags, target, args...).Want(0)
	return fakevendor.ReadLog(t, m.Log)
}

func (m machine) scenarios(t *testing.T, flags string, names ...string) []fakevendor.Call {
	t.Helper()
	return m.succeeds(t, "--backend sdma "+flags, "build/sdma-scenarios", names...)
}

func (m machine) expectRoute(t *testing.T, calls []fakevendor.Call) {
	t.Helper()
	if imported := count(calls, "IpcOpen") > 0; imported != m.peer {
		t.Errorf("a peer's memory was mapped: %t, want %t", imported, m.peer)
	}
}

func count(calls []fakevendor.Call, parts ...string) (n int) {
	for _, call := range calls {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(call.Name, part) }) {
			n++
		}
	}
	return n
}

func onMachines(t *testing.T, prefix string, test func(*testing.T, machine)) {
	t.Parallel()
	for name, m := range machines {
		if strings.HasPrefix(name, prefix) {
			t.Run(name, func(t *testing.T) { t.Parallel(); test(t, m) })
		}
	}
}

// onHalfTheMachines takes each vendor and each route once, on one diagonal or the other, unless tests are long.
func onHalfTheMachines(t *testing.T, diagonal int, test func(*testing.T, machine)) {
	t.Parallel()
	for i, vendor := range []string{"CUDA", "HIP"} {
		for j, route := range []string{" with peer access", " without peer access"} {
			if testutil.Sampled(2, i, j, diagonal) {
				t.Run(vendor+route, func(t *testing.T) { t.Parallel(); test(t, machines[vendor+route]) })
			}
		}
	}
}

func TestPluginCheck(t *testing.T) {
	onHalfTheMachines(t, 1, func(t *testing.T, m machine) {
		ranks := map[string]string{discover.NVIDIA: "3", discover.AMD: "2"}[m.Vendor]
		m.succeeds(t, "plugin check -np "+ranks, "bin/gorun-plugin-sdma")
	})
}

func TestOperationSuite(t *testing.T) {
	onHalfTheMachines(t, 0, func(t *testing.T, m machine) {
		placement := map[string]string{discover.NVIDIA: "plugin", discover.AMD: "rank"}[m.Vendor]
		flags := smallBuffers + "--backend sdma --placement " + placement
		m.expectRoute(t, m.succeeds(t, flags, "build/gpu/opsuite", "-rank-order", "-rounds", "4"))
	})
}

func TestLongAndUnalignedRanges(t *testing.T) {
	onMachines(t, "CUDA", func(t *testing.T, m machine) {
		m.expectRoute(t, m.scenarios(t, smallBuffers, "long", "bits"))
	})
}

func TestStreamsAndGraphs(t *testing.T) {
	onHalfTheMachines(t, 0, func(t *testing.T, m machine) {
		capture := map[string]string{discover.NVIDIA: "graph", discover.AMD: "uncapturable"}[m.Vendor]
		m.scenarios(t, "--backend-opt chunk=32K", capture, "streams", "crowd")
	})
}

func TestMoreDevicesThanCUDAAllowsPeers(t *testing.T) {
	t.Parallel()
	m := machine{Config: fakevendor.Config{Vendor: discover.NVIDIA, Devices: 10}}
	m.expectRoute(t, m.succeeds(t, "--backend sdma", "bin/examples/allreduce"))
}

func TestCallersMemoryAndStreamInAPlugin(t *testing.T) {
	onMachines(t, "CUDA", func(t *testing.T, m machine) {
		m.succeeds(t, "--backend sdma --placement plugin", "build/gpu/interop", "caller", "graph", "abort")
	})
}

func TestFailures(t *testing.T) {
	onMachines(t, "CUDA", func(t *testing.T, m machine) { m.scenarios(t, "", "abort", "disagree") })
}

func TestRanksOnOneDevice(t *testing.T) {
	t.Parallel()
	for _, m := range []machine{{peer: true}, {options: "--backend-opt route=staged"}} {
		m.Config = fakevendor.Config{Vendor: discover.NVIDIA, Devices: 1, NoPeerAccess: true}
		calls := m.scenarios(t, "-np 2 --share-devices", "bits")
		m.expectRoute(t, calls)
		if kernels, want := count(calls, "LaunchKernel"), 2*10*5; kernels != want {
			t.Errorf("%d kernels ran, want %d: one for each rank, type and reduction", kernels, want)
		}
	}
}

func TestSharedMemoryIsFreedAfterItsMappings(t *testing.T) {
	t.Parallel()
	const rounds, size = 8, 2 * 2 << 20
	calls := machines["CUDA with peer access"].scenarios(t, "-np 2", "free")
	live, mapped, most := 0, 0, 0
	for _, call := range slices.DeleteFunc(calls, func(c fakevendor.Call) bool { return c.Bytes != size }) {
		one := []fakevendor.Call{call}
		live += count(one, "MemAlloc") - count(one, "MemFree")
		mapped += count(one, "IpcOpen") - count(one, "IpcClose")
		if most = max(most, live); mapped > live {
			t.Fatalf("%d buffers are mapped, and only %d exist", mapped, live)
		}
	}
	// A rank leaves its last buffer to its exit if the other still maps that. Both may, when they close at once.
	if most >= rounds || mapped != 0 || live > 2 {
		t.Errorf("%d buffers existed at once; %d remain, and %d mappings", most, live, mapped)
	}
}

func TestPeerRouteNeedsPeerAccess(t *testing.T) {
	t.Parallel()
	machines["HIP without peer access"].gorun(t, "--backend sdma --backend-opt route=peer", "build/gpu/opsuite").
		Want(1, "has no peer access to that of rank 1", "use route=staged")
}
