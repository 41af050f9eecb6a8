package devices

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// findNVIDIA lists GPUs in PCI order. CUDA's default is fastest first, which is
// the same order on a node whose GPUs are of one model.
func findNVIDIA(root Sysroot, lookup LookupEnv) Set {
	const gpus = "proc/driver/nvidia/gpus"
	set := Set{Vendor: NVIDIA, Variable: VarCUDA}
	if !root.mayOpen("dev/nvidiactl") {
		return set
	}
	// A container's /proc may list GPUs that are not its own, or none at all.
	minors := slices.DeleteFunc(root.Numbered("dev", "nvidia"), func(minor int) bool {
		return !root.mayOpen("dev/nvidia" + strconv.Itoa(minor))
	})
	var all []backend.Device
	for _, address := range root.names(gpus) {
		info := fields(root.Read(gpus, address, "information"), ":")
		minor, err := strconv.Atoi(info["Device Minor"])
		if i := slices.Index(minors, minor); err == nil && i >= 0 {
			minors = slices.Delete(minors, i, i+1)
			if info["GPU Excluded"] == "Yes" {
				continue
			}
			device := backend.Device{Model: info["Model"], NUMANode: root.numaNode("sys/bus/pci/devices/" + address)}
			if uuid := info["GPU UUID"]; !strings.Contains(uuid, "?") { // unknown until the GPU is first used
				device.UUID = uuid
			}
			all = append(all, device)
		}
	}
	for range minors {
		all = append(all, backend.Device{Model: "NVIDIA GPU", NUMANode: -1})
	}
	set.List, set.Installed = numberInOrder(all), len(all)
	if list, ok := lookup(VarCUDA); ok && len(all) > 0 {
		unnamed := slices.ContainsFunc(all, func(d backend.Device) bool { return d.UUID == "" })
		set.List = visible(all, list, func(entry string) bool {
			return strings.HasPrefix(entry, "MIG-") || unnamed && strings.HasPrefix(entry, "GPU-")
		})
	}
	return set
}

// findAMD applies ROCR_VISIBLE_DEVICES, and then HIP's own list to what is left.
func findAMD(root Sysroot, lookup LookupEnv) Set {
	const nodes = "sys/devices/virtual/kfd/kfd/topology/nodes"
	set := Set{Vendor: AMD, Variable: VarHIP}
	if !root.mayOpen("dev/kfd") {
		return set
	}
	var all []backend.Device
	for _, node := range root.Numbered(nodes, "") {
		properties := fields(root.Read(nodes, strconv.Itoa(node), "properties"), " ")
		number := func(name string) uint64 {
			n, _ := strconv.ParseUint(properties[name], 10, 64)
			return n
		}
		render := "renderD" + properties["drm_render_minor"]
		if number("simd_count") == 0 || !root.mayOpen("dev/dri/"+render) {
			continue
		}
		pci, target := "sys/class/drm/"+render+"/device", number("gfx_target_version")
		device := backend.Device{
			Model:    cmp.Or(root.Read(pci, "product_name"), fmt.Sprintf("gfx%d%x%x", target/10000, target/100%100, target%100)),
			NUMANode: root.numaNode(pci),
		}
		if id := number("unique_id"); id != 0 {
			device.UUID = fmt.Sprintf("GPU-%016x", id)
		}
		all = append(all, device)
	}
	set.Installed = len(all)
	if list, ok := lookup(VarROCR); ok {
		all = visible(all, list, nil)
	}
	set.List = numberInOrder(all)
	for _, name := range []string{VarHIP, VarCUDA} {
		if list, _ := lookup(name); list != "" {
			set.Variable, set.List = name, visible(all, list, nil)
			break
		}
	}
	return set
}

// findAscend numbers the NPUs from 0, whatever the numbers of their files.
func findAscend(root Sysroot, lookup LookupEnv) Set {
	set := Set{Vendor: Ascend, Variable: VarAscend}
	if !root.mayOpen("dev/davinci_manager") {
		return set
	}
	var all []backend.Device
	for _, n := range root.Numbered("dev", "davinci") {
		if root.mayOpen("dev/davinci" + strconv.Itoa(n)) {
			all = append(all, backend.Device{Model: "Ascend NPU", NUMANode: -1})
		}
	}
	set.List, set.Installed = numberInOrder(all), len(all)
	if list, ok := lookup(VarAscend); ok {
		set.List = visible(all, list, nil)
		// The runtime takes ascending lists only.
		if !slices.IsSortedFunc(set.List, func(a, b backend.Device) int { return resolve(all, a.ID) - resolve(all, b.ID) }) {
			set.List = nil
		}
	}
	return set
}
