package backend

import (
	"slices"

	"github.com/gorun-hpc/gorun/env"
)

// Description is what a backend can do and what it runs on.
type Description struct {
	// Name is what --backend takes. The plugin binary is gorun-plugin-NAME.
	Name string
	// Summary is one line for gorun plugin list.
	Summary string

	// Vendor names the family of devices, such as "nvidia". Backends of one
	// vendor share devices, addresses and stream handles.
	Vendor string
	// Devices lists the devices that this process may use, in the order in
	// which the vendor's runtime numbers them.
	Devices []Device
	// VisibilityVariable names the variable that restricts Devices to a
	// comma-separated list of Device.ID values.
	VisibilityVariable string
	// Priority orders backends under --backend auto: the highest that has a
	// device for each rank wins. nccl and hccl have 50, sdma 20.
	Priority int
	// StreamPolicy is what --stream-policy auto means. Empty is dedicated.
	StreamPolicy env.StreamPolicy

	// DeviceMemory says that Alloc works, and that operations take such memory.
	DeviceMemory bool
	// HostMemory says that communication takes host memory. Otherwise gorun
	// gives that to the shm backend, and only Copy sees it.
	HostMemory bool

	// Synchronous says that Submit returns when the operation is complete, and
	// may be called concurrently. gorun then supplies the streams: it never calls
	// NewStream, NewEvent or Poll, and the backend matches operations by Seq.
	Synchronous bool
	// Ordered says that the library needs one order of communication across
	// streams and communicators. gorun then makes each operation wait for the
	// one before, and shares a communicator among groups with the same members.
	Ordered bool
	// SingleNode says that all ranks must be on one node.
	SingleNode bool
	// SharesDevices says that several ranks can use one device.
	SharesDevices bool

	// Capabilities lists the operations that Submit takes. Batch is required.
	// Copy, Record and Wait are implied.
	Capabilities []Capability
	// Options lists the keys that --backend-opt takes.
	Options []Option
}

// Device is one accelerator.
type Device struct {
	// ID selects the device in Description.VisibilityVariable.
	ID    string
	Model string
	UUID  string
	// NUMANode is the nearest NUMA node, or -1 if that is unknown.
	NUMANode int
}

// Capability declares one kind of operation. A kind may be listed several
// times. Types and Reductions matter only for kinds that reduce; nil means all.
// The other kinds must move every type, which they can do as bytes.
type Capability struct {
	Kind       Kind
	Types      []Type
	Reductions []Reduction
}

// Option documents one --backend-opt key.
type Option struct {
	Name, Help string
}

// Supports reports whether Submit takes this operation.
func (d *Description) Supports(kind Kind, t Type, r Reduction) bool {
	if kind == Copy || kind == Record || kind == Wait {
		return true
	}
	return slices.ContainsFunc(d.Capabilities, func(c Capability) bool {
		return c.Kind == kind && (!kind.Reduces() ||
			(c.Types == nil || slices.Contains(c.Types, t)) &&
				(c.Reductions == nil || slices.Contains(c.Reductions, r)))
	})
}

// Status is the result of [Backend.Probe].
type Status struct {
	Ready bool
	// Reason says why the backend is not ready, in the loader's own words if it has any.
	Reason string
	// Remedy tells the user what to do about it.
	Remedy string
	// Libraries lists what was loaded.
	Libraries []Library
}

// Library is a loaded vendor library.
type Library struct {
	Name, Path, Version string
}
