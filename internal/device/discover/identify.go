package discover

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// instancePrefix starts the name of a MIG instance, a part of an NVIDIA GPU.
const instancePrefix = "MIG-"

// IsInstance reports whether a device's ID names a MIG instance.
func IsInstance(id string) bool { return strings.HasPrefix(id, instancePrefix) }

// Identity names a GPU alike in every process of a node, whatever its number there.
type Identity struct {
	// BusID is the PCI address, which the MIG instances of a GPU share.
	BusID string
	// UUID has no prefix. It is empty on AMD.
	UUID string
}

// card is what the files say of the GPU at a PCI address.
type card struct {
	backend.Device
	address     string
	partitioned bool
}

// at leaves out the PCI function, which HIP gives as 0 for every partition of a GPU.
func (c card) at(busID string) bool {
	ours, _, _ := strings.Cut(c.address, ".")
	theirs, _, _ := strings.Cut(busID, ".")
	return strings.EqualFold(ours, theirs)
}

func devicesOf(cards []card) (all []backend.Device) {
	for _, c := range cards {
		all = append(all, c.Device)
	}
	return all
}

func severalModels(all []backend.Device) bool {
	return slices.ContainsFunc(all, func(d backend.Device) bool { return d.Model != all[0].Model })
}

// Identify returns the list of an Uncertain set, given the devices that the runtime shows, in its order.
func (s Set) Identify(shown []Identity) []backend.Device {
	var list []backend.Device
	cards := slices.Clone(s.cards)
	for _, identity := range shown {
		i := slices.IndexFunc(cards, func(c card) bool { return c.at(identity.BusID) })
		if s.Vendor == AMD { // it keeps its index, since HIP 6.0 takes no UUID
			if i < 0 {
				return s.List
			}
			list = append(list, cards[i].Device)
			cards = slices.Delete(cards, i, i+1)
			continue
		}
		device, prefix := unknownNVIDIA, "GPU-"
		if i >= 0 {
			device = cards[i].Device
			if cards[i].partitioned {
				prefix = instancePrefix
			}
		}
		device.UUID = prefix + identity.UUID
		device.ID = device.UUID
		list = append(list, device)
	}
	return list
}
