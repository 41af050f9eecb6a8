package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

var unknownNVIDIA = backend.Device{Model: "NVIDIA GPU", NUMANode: -1}

// findNVIDIA lists GPUs in PCI order. CUDA's default is fastest first, which is the same order on a
// node whose GPUs are of one model. On any other node it leaves open which GPU an index stands for.
func findNVIDIA(root Sysroot, lookup LookupEnv) Set {
	set := Set{Vendor: NVIDIA, Variable: VarCUDA}
	if !root.mayOpen("dev/nvidiactl") {
		return set
	}
	set.cards = nvidiaCards(root)
	all := devicesOf(set.cards)
	set.List, set.Installed = numberInOrder(all), len(all)
	if list, ok := lookup(VarCUDA); ok && len(all) > 0 {
		unnamed := slices.ContainsFunc(all, func(d backend.Device) bool { return d.UUID == "" })
		set.List = visible(all, list, func(entry string) bool {
			return IsInstance(entry) || unnamed && strings.HasPrefix(entry, "GPU-")
		})
	}
	order, _ := lookup("CUDA_DEVICE_ORDER")
	reordered := order != "PCI_BUS_ID" && severalModels(all)
	partitioned := slices.ContainsFunc(set.cards, func(c card) bool { return c.partitioned })
	for i, device := range set.List {
		if _, err := strconv.Atoi(device.ID); err == nil && reordered {
			set.List[i], set.Uncertain = unknownNVIDIA, true
			set.List[i].ID = device.ID
		}
		set.Uncertain = set.Uncertain || partitioned && !IsInstance(device.ID)
	}
	return set
}

// nvidiaCards returns the GPUs that the process may open, in PCI order.
func nvidiaCards(root Sysroot) []card {
	const gpus = "proc/driver/nvidia/gpus"
	// A container's /proc may list GPUs that are not its own, or none at all.
	minors := slices.DeleteFunc(root.Numbered("dev", "nvidia"), func(minor int) bool {
		return !root.mayOpen("dev/nvidia" + strconv.Itoa(minor))
	})
	var cards []card
	for _, address := range root.names(gpus) {
		info := Fields(root.Read(gpus, address, "information"), ":")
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
			instances := root.Numbered(fmt.Sprintf("proc/driver/nvidia/capabilities/gpu%d/mig", minor), "gi")
			cards = append(cards, card{device, address, len(instances) > 0})
		}
	}
	for range minors {
		cards = append(cards, card{Device: unknownNVIDIA})
	}
	return cards
}

// findAMD applies ROCR_VISIBLE_DEVICES, and then HIP's own list to what is left. HIP keeps the
// topology's order, but leaves out a model that it has no code for, such as some integrated GPUs.
func findAMD(root Sysroot, lookup LookupEnv) Set {
	set := Set{Vendor: AMD, Variable: VarHIP}
	if !root.mayOpen("dev/kfd") {
		return set
	}
	cards := amdCards(root)
	set.Installed = len(cards)
	if list, ok := lookup(VarROCR); ok {
		cards = rocrVisible(cards, list)
	}
	for i := range cards {
		cards[i].ID = strconv.Itoa(i)
	}
	for _, name := range []string{VarHIP, VarCUDA} {
		if list, ok := lookup(name); ok {
			set.Variable, cards = name, hipVisible(cards, list)
			break
		}
	}
	set.cards, set.List = cards, devicesOf(cards)
	set.Uncertain = severalModels(set.List)
	return set
}

// amdCards returns the GPUs that the process may open, in the order of the topology.
func amdCards(root Sysroot) []card {
	const nodes = "sys/devices/virtual/kfd/kfd/topology/nodes"
	var cards []card
	for _, node := range root.Numbered(nodes, "") {
		properties := Fields(root.Read(nodes, strconv.Itoa(node), "properties"), " ")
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
			Model: cmp.Or(root.Read(pci, "product_name"),
				fmt.Sprintf("gfx%d%x%x", target/10000, target/100%100, target%100)),
			NUMANode: root.numaNode(pci),
		}
		if id := number("unique_id"); id != 0 {
			device.UUID = fmt.Sprintf("GPU-%016x", id)
		}
		location := number("location_id")
		address := fmt.Sprintf("%04x:%02x:%02x", number("domain"), location>>8&0xff, location>>3&0x1f)
		cards = append(cards, card{Device: device, address: address})
	}
	return cards
}

func rocrVisible(cards []card, list string) (chosen []card) {
	all := devicesOf(cards)
	for _, device := range visible(all, list, nil) {
		chosen = append(chosen, cards[resolve(all, device.ID)])
	}
	return chosen
}

// hipVisible reads a list as HIP does. It takes entries to the letter, and passes over a repeated one.
func hipVisible(cards []card, list string) (chosen []card) {
	taken := map[int]bool{}
	for entry := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(cards, func(c card) bool {
			return c.ID == entry || strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(c.UUID, entry)
		})
		if i < 0 {
			break
		}
		if c := cards[i]; !taken[i] {
			c.ID, taken[i] = entry, true
			chosen = append(chosen, c)
		}
	}
	return chosen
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
		byIndex := func(a, b backend.Device) int { return resolve(all, a.ID) - resolve(all, b.ID) }
		if !slices.IsSortedFunc(set.List, byIndex) {
			set.List = nil
		}
	}
	return set
}
