// Package discover finds a node's accelerators in /dev, /proc and /sys. It loads
// no driver and opens no device, either of which can take a second.
package discover

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// The vendors, as in [backend.Description.Vendor].
const (
	NVIDIA = "nvidia"
	AMD    = "amd"
	Ascend = "ascend"
)

// The variables that hide devices from a process.
const (
	VarCUDA   = "CUDA_VISIBLE_DEVICES"
	VarROCR   = "ROCR_VISIBLE_DEVICES"
	VarHIP    = "HIP_VISIBLE_DEVICES"
	VarAscend = "ASCEND_RT_VISIBLE_DEVICES"
)

// VarSysroot names a folder that stands in for / in tests.
const VarSysroot = "GORUN_TEST_SYSROOT"

// LookupEnv is [os.LookupEnv] or the like. An empty visibility variable hides
// every device, so it must be told from one that is not set.
type LookupEnv func(name string) (string, bool)

// Set is one vendor's visible devices.
type Set struct {
	Vendor string
	// Variable is the one to set to a device's ID so that only it is visible.
	Variable string
	// List is in the order in which the vendor's runtime numbers the devices.
	List []backend.Device
	// Installed counts the devices that the process may open, hidden ones included.
	Installed int
	// Uncertain says that only the runtime can tell which devices it shows, and in what
	// order: the node has several models, or MIG instances. See [Set.Identify].
	Uncertain bool

	cards []card
}

// Find returns the devices of a vendor. It panics on an unknown one.
func Find(vendor string, lookup LookupEnv) Set {
	root := SysrootOf(lookup)
	switch vendor {
	case NVIDIA:
		return findNVIDIA(root, lookup)
	case AMD:
		return findAMD(root, lookup)
	case Ascend:
		return findAscend(root, lookup)
	}
	panic("discover: unknown vendor " + vendor)
}

// All returns a Set for each vendor that has devices installed.
func All(lookup LookupEnv) []Set {
	sets := []Set{Find(NVIDIA, lookup), Find(AMD, lookup), Find(Ascend, lookup)}
	return slices.DeleteFunc(sets, func(s Set) bool { return s.Installed == 0 })
}

// Sysroot is the folder that holds dev, proc and sys.
type Sysroot string

// SysrootOf returns /, or what [VarSysroot] names.
func SysrootOf(lookup LookupEnv) Sysroot {
	dir, _ := lookup(VarSysroot)
	return Sysroot(dir + "/")
}

// Read returns a small file's text without the space around it, or "" if it cannot be read.
func (r Sysroot) Read(path ...string) string {
	text, _ := os.ReadFile(string(r) + filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

// Numbered returns, in ascending order, each N for which dir has an entry named prefix and N.
func (r Sysroot) Numbered(dir, prefix string) []int {
	var numbers []int
	for _, name := range r.names(dir) {
		if digits, ok := strings.CutPrefix(name, prefix); ok {
			if n, err := strconv.ParseUint(digits, 10, 31); err == nil {
				numbers = append(numbers, int(n))
			}
		}
	}
	slices.Sort(numbers)
	return numbers
}

func (r Sysroot) names(dir string) []string {
	entries, _ := os.ReadDir(string(r) + dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// mayOpen asks access(2), which also applies the device cgroup with which Slurm confines a job.
func (r Sysroot) mayOpen(path string) bool {
	return unix.Access(string(r)+path, unix.R_OK|unix.W_OK) == nil
}

// numaNode reads the numa_node file in a PCI device's folder.
func (r Sysroot) numaNode(dir string) int {
	if n, err := strconv.Atoi(r.Read(dir, "numa_node")); err == nil && n >= 0 {
		return n
	}
	return -1
}

// Fields parses lines that hold a name, the separator and a value.
func Fields(text, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok {
			values[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return values
}

// numberInOrder gives each device its index as ID.
func numberInOrder(all []backend.Device) []backend.Device {
	for i := range all {
		all[i].ID = strconv.Itoa(i)
	}
	return all
}

// visible applies a list of indices and unique UUID prefixes. As in the vendors'
// runtimes, the list ends at the first entry that names no new device. The
// devices keep their entries as IDs. opaque accepts entries that the files cannot resolve.
func visible(all []backend.Device, list string, opaque func(entry string) bool) []backend.Device {
	var chosen []backend.Device
	taken := map[int]bool{}
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		device := backend.Device{NUMANode: -1}
		if i := resolve(all, entry); i >= 0 && !taken[i] {
			device, taken[i] = all[i], true
		} else if opaque == nil || !opaque(entry) {
			break
		}
		device.ID = entry
		chosen = append(chosen, device)
	}
	return chosen
}

func resolve(all []backend.Device, entry string) int {
	if i, err := strconv.Atoi(entry); err == nil && i < len(all) {
		return i
	}
	found := -1
	for i, device := range all {
		if len(entry) > len("GPU-") && strings.HasPrefix(strings.ToLower(device.UUID), strings.ToLower(entry)) {
			if found >= 0 {
				return -1
			}
			found = i
		}
	}
	return found
}
