//go:build cgo

package vendors

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
)

var onNVIDIA, onAMD = libraries[0], libraries[1]

// prints expects these lines of a job, in any order.
func (n *node) prints(want []string, args ...string) {
	n.t.Helper()
	output, code := n.gorun(args...)
	got := slices.Sorted(slices.Values(strings.Split(strings.TrimSpace(output), "\n")))
	if code != 0 || !slices.Equal(got, want) {
		n.t.Errorf("gorun %q exited with %d, and should have printed %q\n%s", args, code, want, output)
	}
}

func TestOldNCCLWithTwoCommunicators(t *testing.T) {
	for _, placement := range []string{"plugin", "rank"} {
		t.Run(placement, func(t *testing.T) {
			n := newNode(t, onNVIDIA, 2, "GORUN_DOUBLE_NCCL_VERSION=22605")
			n.succeeds(n.job(2, placement, interop, "alternate", "abort")...)
		})
	}
}

func TestRanksThatPickOneGPUAreToldTheRemedyByNCCL230(t *testing.T) {
	n := newNode(t, onNVIDIA, 2, "GORUN_DOUBLE_NCCL_VERSION=23003")
	n.fails([]string{"same GPU", "--share-devices"},
		"-np", "2", "--backend", "nccl", "env", "CUDA_VISIBLE_DEVICES=1", testutil.Make(t, "bin/examples/allreduce"))
}

// mixedNode has a slow GPU at NUMA node 0 (CPUs 0 and 2), and a fast one at node 1 (CPUs 1 and 3).
func mixedNode(t *testing.T, l library, variables ...string) *node {
	m := fakesysfs.New(t).CPUs(2, 1).Add(l.vendor, 2).Model(l.vendor, 1, "Fast GPU")
	return newNode(t, l, 2, append(variables, m.Variable())...)
}

func TestRanksAreBoundToTheGPUThatTheRuntimeMeans(t *testing.T) {
	for _, c := range []struct {
		library            library
		variables, backend string
		want               string
	}{
		{onNVIDIA, "GORUN_DOUBLE_FASTEST=1", "auto", "1,3"},
		{onNVIDIA, "GORUN_DOUBLE_FASTEST=1", "shm", "1,3"},
		{onNVIDIA, "GORUN_DOUBLE_FASTEST=1 CUDA_VISIBLE_DEVICES=1", "nccl", "0,2"},
		{onNVIDIA, "GORUN_DOUBLE_FASTEST=1 CUDA_DEVICE_ORDER=PCI_BUS_ID", "auto", "0,2"},
		{onAMD, "GORUN_DOUBLE_UNSUPPORTED=0", "auto", "1,3"},
	} {
		t.Run(c.variables+" "+c.backend, func(t *testing.T) {
			n := mixedNode(t, c.library, strings.Fields(c.variables)...)
			output, code := n.gorun("-np", "1", "--backend", c.backend, "--bind-to", "numa", "--dry-run", "true")
			if code != 0 || !strings.Contains(output, " "+c.want+" ") {
				t.Errorf("exit code %d, and the rank should have CPUs %s\n%s", code, c.want, output)
			}
		})
	}
}

func TestAVirtualLocalRankHasTheGPUThatTheRuntimeMeans(t *testing.T) {
	n := mixedNode(t, onNVIDIA, "GORUN_DOUBLE_FASTEST=1")
	n.prints([]string{"0 GPU-a1a1a1a1-0000-0000-0000-000000000000", "1 GPU-a0a0a0a0-0000-0000-0000-000000000000"},
		"--virtual-local-rank", "sh", "-c", "echo $GORUN_RANK $CUDA_VISIBLE_DEVICES")
	if output, _ := n.gorun("doctor"); !strings.Contains(output, "GPU-a1a1a1a1-0000-0000-0000-000000000000  Fast GPU") {
		t.Errorf("gorun doctor does not name the fast GPU:\n%s", output)
	}
}

func TestAGPUThatHIPLeavesOutGetsNoRank(t *testing.T) {
	n := mixedNode(t, onAMD, "GORUN_DOUBLE_UNSUPPORTED=0")
	n.prints([]string{"1 1"}, "--virtual-local-rank", "sh", "-c", "echo $GORUN_SIZE $HIP_VISIBLE_DEVICES")
}

func TestEachRankHasAMIGInstance(t *testing.T) {
	for name, variables := range map[string]string{
		"a process sees one":  "GORUN_DOUBLE_MIG=1 CUDA_VISIBLE_DEVICES=MIG-a0,MIG-a1",
		"a process sees many": "GORUN_DOUBLE_MIG=64",
	} {
		for _, backend := range []string{"nccl", "sdma"} {
			t.Run(name+" "+backend, func(t *testing.T) {
				m := fakesysfs.New(t).Add(discover.NVIDIA, 1)
				for instance := range 2 {
					m.Write(fmt.Sprintf("proc/driver/nvidia/capabilities/gpu0/mig/gi%d/access", instance), "")
				}
				n := newNode(t, onNVIDIA, 2, append(strings.Fields(variables), m.Variable())...)
				testutil.Make(t, "bin/gorun-plugin-sdma")
				n.succeeds("--backend", backend, "--placement", "rank", testutil.Make(t, interop), "alternate")
				used := map[int]bool{}
				for _, call := range n.calls("MemAlloc_v2") {
					used[call.Device] = true
				}
				if len(used) != 2 {
					t.Errorf("the ranks used instances %v", used)
				}
			})
		}
	}
}

// A program with an NCCL of its own picks its GPU by LOCAL_RANK, and NCCL refuses two ranks of a host on one.
func TestShareDevicesServesAProgramsOwnNCCL(t *testing.T) {
	const show = "echo $RANK $LOCAL_RANK ${NCCL_HOSTID-none} ${NCCL_SOCKET_IFNAME-any}"
	n := newNode(t, onNVIDIA, 2)
	n.prints([]string{"0 0 gorun-rank-0 lo", "1 1 gorun-rank-1 lo", "2 0 gorun-rank-2 lo"},
		"--nproc-per-node", "3", "--share-devices", "--no-python", "sh", "-c", show)
	n.prints([]string{"0 0 none any", "1 1 none any"}, "-np", "2", "--share-devices", "sh", "-c", show)
	n.prints([]string{"0 0 none any", "1 1 none any", "2 2 none any"}, "-np", "3", "sh", "-c", show)
}
