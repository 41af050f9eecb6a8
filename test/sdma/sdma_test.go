package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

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

// gorun runs flags, then a target of the Makefile with its arguments. It returns the output and the calls to the doubles.
func (m machine) gorun(t *testing.T, flags, target string, args ...string) (string, []fakevendor.Call, error) {
	t.Helper()
	testutil.Make(t, "bin/gorun-plugin-sdma")
	gorun, args := testutil.Make(t, "bin/gorun"), slices.Concat(strings.Fields(flags+" "+m.options), []string{testutil.Make(t, target)}, args)
	m.Log = filepath.Join(t.TempDir(), "log")
	environ := append(os.Environ(), fakevendor.Environ(t, m.Config)...)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, gorun, args...)
	command.Env = environ
	output, err := command.CombinedOutput()
	if strings.Contains(string(output), "test double:") {
		t.Fatalf("a vendor's rule was broken:\n%s", output)
	}
	if err != nil {
		return string(output), nil, err
	}
	return string(output), fakevendor.ReadLog(t, m.Log), nil
}

func (m machine) succeeds(t *testing.T, flags, target string, args ...string) []fakevendor.Call {
	t.Helper()
	output, calls, err := m.gorun(t, flags, target, args...)
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return calls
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

func TestPluginCheck(t *testing.T) {
	onMachines(t, "", func(t *testing.T, m machine) {
		ranks := map[string]string{discover.NVIDIA: "3", discover.AMD: "2"}[m.Vendor]
		m.succeeds(t, "plugin check -np "+ranks, "bin/gorun-plugin-sdma")
	})
}

func TestOperationSuite(t *testing.T) {
	onMachines(t, "", func(t *testing.T, m machine) {
		placement := map[string]string{discover.NVIDIA: "plugin", discover.AMD: "rank"}[m.Vendor]
		m.expectRoute(t, m.succeeds(t, smallBuffers+"--backend sdma --placement "+placement, "build/gpu/opsuite", "-rank-order", "-rounds", "4"))
	})
}

func TestLongAndUnalignedRanges(t *testing.T) {
	onMachines(t, "CUDA", func(t *testing.T, m machine) { m.expectRoute(t, m.scenarios(t, smallBuffers, "long", "bits")) })
}

func TestStreamsAndGraphs(t *testing.T) {
	onMachines(t, "", func(t *testing.T, m machine) {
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
	// The rank that closes first leaves its last buffer to its exit.
	if most >= rounds || mapped != 0 || live > 1 {
		t.Errorf("%d buffers existed at once; %d remain, and %d mappings", most, live, mapped)
	}
}

func TestPeerRouteNeedsPeerAccess(t *testing.T) {
	t.Parallel()
	output, _, err := machines["HIP without peer access"].gorun(t, "--backend sdma --backend-opt route=peer", "build/gpu/opsuite")
	if err == nil || !strings.Contains(output, "has no peer access to that of rank 1") || !strings.Contains(output, "use route=staged") {
		t.Errorf("%v:\n%s", err, output)
	}
}
