package rankenv

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
)

// onInstances reports whether the node's ranks divide MIG instances among them. Each is then
// shown its own alone, since drivers before 570 give a process only the first that is visible.
func (r *rank) onInstances() bool {
	list := r.devices().List
	return r.localSize() > 1 && len(list) > 1 &&
		slices.ContainsFunc(list, func(d jobplan.Device) bool { return discover.IsInstance(d.ID) })
}

// sharesDevice reports whether the node's ranks may, and must, share devices.
func (r *rank) sharesDevice() bool {
	return r.spec.Collectives.ShareDevices && r.localSize() > max(len(r.devices().List), 1)
}

// deviceRank is the local rank by which a program picks its device.
func (r *rank) deviceRank() int {
	switch {
	case r.spec.Layout.VirtualLocalRank || r.onInstances():
		return 0
	case r.sharesDevice() && r.device() >= 0:
		return r.device()
	}
	return r.local
}

// setGPUVariables sets what the vendors' libraries read as they start, which may be before the program calls Init.
func (r *rank) setGPUVariables(v variables) {
	if strings.HasPrefix(v[discover.VarNCCLHost], discover.OwnHostPrefix) { // an outer job's
		delete(v, discover.VarNCCLHost)
	}
	if r.sharesDevice() || r.onInstances() { // NCCL takes a GPU's instances for one device
		host, defaults := discover.OwnHost(r.rank, len(r.plan.Nodes) == 1)
		v[discover.VarNCCLHost] = host
		v.setDefaults(defaults)
	}
	if r.plan.Backend == "sdma" {
		v.setDefaults(discover.ManyQueues(r.devices().Vendor))
	}
}

func (v variables) setDefaults(defaults map[string]string) {
	for name, value := range defaults {
		v.setDefault(name, value)
	}
}
