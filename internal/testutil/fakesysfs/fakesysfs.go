// Package fakesysfs writes the files by which package discover finds accelerators and CPUs.
package fakesysfs

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
)

// Machine is a folder that stands in for /. Set [discover.VarSysroot] to Root.
type Machine struct {
	Root string
	t    testing.TB
}

// New returns a machine without devices.
func New(t testing.TB) *Machine { return &Machine{Root: t.TempDir(), t: t} }

// Variable returns the NAME=value pair that selects the machine.
func (m *Machine) Variable() string { return discover.VarSysroot + "=" + m.Root }

// Write creates a file below the root.
func (m *Machine) Write(path, text string) {
	m.t.Helper()
	path = filepath.Join(m.Root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		m.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		m.t.Fatal(err)
	}
}

// Add gives the machine count devices of a vendor. The first half are on NUMA
// node 0 and the rest on node 1. GPU i has the UUID GPU-aIaI..., with I as a hexadecimal digit.
func (m *Machine) Add(vendor string, count int) *Machine {
	m.t.Helper()
	for i := range count {
		numa := fmt.Sprintln(2 * i / count)
		switch vendor {
		case discover.NVIDIA:
			address := fmt.Sprintf("0000:%02x:00.0", 0x10+i)
			m.Write("dev/nvidiactl", "")
			m.Write(fmt.Sprint("dev/nvidia", i), "")
			m.Write("sys/bus/pci/devices/"+address+"/numa_node", numa)
			m.Write("proc/driver/nvidia/gpus/"+address+"/information", fmt.Sprintf("Model: \t\t Test GPU\n"+
				"GPU UUID: \t GPU-a%[1]xa%[1]xa%[1]xa%[1]x-0000-0000-0000-000000000000\n"+
				"Bus Location: \t %s\nDevice Minor: \t %[1]d\n", i, address))
		case discover.AMD:
			const nodes = "sys/devices/virtual/kfd/kfd/topology/nodes/"
			m.Write("dev/kfd", "")
			m.Write(fmt.Sprint("dev/dri/renderD", 128+i), "")
			m.Write(fmt.Sprintf("sys/class/drm/renderD%d/device/numa_node", 128+i), numa)
			m.Write(nodes+"0/properties", "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n")
			m.Write(fmt.Sprintf("%s%d/properties", nodes, i+1), fmt.Sprintf(
				"simd_count 416\ngfx_target_version 90010\ndrm_render_minor %d\nunique_id %d\nlocation_id %d\n",
				128+i, uint64(0xa0+i)*0x0101010101010101, (0x10+i)<<8))
		case discover.Ascend:
			m.Write("dev/davinci_manager", "")
			m.Write(fmt.Sprint("dev/davinci", 2*i), "")
		default:
			m.t.Fatalf("unknown vendor %q", vendor)
		}
	}
	return m
}

// Model names the model of the i-th GPU that Add gave the machine.
func (m *Machine) Model(vendor string, i int, model string) *Machine {
	m.t.Helper()
	if vendor == discover.AMD {
		m.Write(fmt.Sprintf("sys/class/drm/renderD%d/device/product_name", 128+i), model)
		return m
	}
	path := fmt.Sprintf("proc/driver/nvidia/gpus/0000:%02x:00.0/information", 0x10+i)
	m.Write(path, strings.Replace(discover.Sysroot(m.Root+"/").Read(path), "Test GPU", model, 1))
	return m
}

// CPUs gives the machine sockets, each one NUMA node with two L3 caches, of
// cores with two hardware threads. As on x86, a core's second thread is numbered
// after all the first threads.
func (m *Machine) CPUs(sockets, coresPerSocket int) *Machine {
	m.t.Helper()
	cores := sockets * coresPerSocket
	span := func(first, n int) string {
		return fmt.Sprintf("%d-%d,%d-%d\n", first, first+n-1, cores+first, cores+first+n-1)
	}
	m.Write("proc/self/status", fmt.Sprintf("Cpus_allowed_list:\t0-%d\n", 2*cores-1))
	for cpu := range 2 * cores {
		core, dir := cpu%cores, fmt.Sprintf("sys/devices/system/cpu/cpu%d/", cpu)
		socket, half := core/coresPerSocket, max(coresPerSocket/2, 1)
		m.Write(dir+"topology/thread_siblings_list", span(core, 1))
		m.Write(dir+"topology/core_siblings_list", span(socket*coresPerSocket, coresPerSocket))
		m.Write(dir+"cache/index3/level", "3\n")
		m.Write(dir+"cache/index3/shared_cpu_list", span(core/half*half, half))
		m.Write(fmt.Sprintf("sys/devices/system/node/node%d/cpulist", socket),
			span(socket*coresPerSocket, coresPerSocket))
	}
	return m
}
