package cudahip

// #include "calls.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/discover"
)

func (r *Runtime) identity(ordinal int) (discover.Identity, error) {
	var busID [32]C.char
	code := C.gpu_device_bus_id(r.c, &busID[0], C.int(len(busID)), C.int(ordinal))
	identity := discover.Identity{BusID: C.GoString(&busID[0])}
	if code == 0 && r.Platform == CUDA {
		var uuid [16]byte
		code = C.gpu_cuda_uuid(r.c, (*C.gpu_uuid)(unsafe.Pointer(&uuid)), C.int(ordinal))
		identity.UUID = fmt.Sprintf("%x-%x-%x-%x-%x", uuid[:4], uuid[4:6], uuid[6:8], uuid[8:10], uuid[10:])
	}
	return identity, r.check(fmt.Sprintf("identify device %d", ordinal), code)
}

// identities lists the visible devices in the runtime's order.
func (r *Runtime) identities() (all []discover.Identity, err error) {
	all = make([]discover.Identity, r.Devices)
	for ordinal := 0; ordinal < len(all) && err == nil; ordinal++ {
		all[ordinal], err = r.identity(ordinal)
	}
	return all, err
}

// Identity names the device alike in every process of a node.
func (d *Device) Identity() (discover.Identity, error) { return d.Runtime.identity(d.Ordinal) }

// Reaches reports whether this device can map the memory of another. It reaches itself,
// but no device that this process cannot see, and no other MIG instance of its GPU.
func (d *Device) Reaches(other discover.Identity) bool {
	busID := C.CString(other.BusID)
	defer C.free(unsafe.Pointer(busID))
	var peer, can C.int
	if C.gpu_device_by_bus_id(d.c, &peer, busID) != 0 {
		return false
	}
	if found, err := d.Runtime.identity(int(peer)); err != nil || found != other {
		return false
	}
	return peer == d.c.ordinal || C.gpu_device_reaches(d.c, &can, d.c.ordinal, peer) == 0 && can != 0
}
