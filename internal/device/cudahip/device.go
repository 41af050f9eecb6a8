package cudahip

/*
#cgo nocallback gpu_enter
#cgo nocallback gpu_leave
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Device is one GPU.
type Device struct {
	Runtime *Runtime
	// Ordinal is the device's number among those visible to this process.
	Ordinal int
	c       *C.gpu_device
}

func (d *Device) check(step string, code C.int) error { return d.Runtime.check(step, code) }

// Native returns the gpu_device of calls.h, for C code that calls gpu_enter itself. It is never freed.
func (d *Device) Native() unsafe.Pointer { return unsafe.Pointer(d.c) }

// Thread is what a thread had current before [Device.Enter].
type Thread struct{ c C.gpu_thread }

// Enter pins the goroutine to its thread and makes the device current there,
// for calls into another library such as cuBLAS. Use it as defer d.Leave(d.Enter()).
func (d *Device) Enter() Thread {
	runtime.LockOSThread()
	return Thread{C.gpu_enter(d.c)}
}

// Leave undoes Enter.
func (d *Device) Leave(before Thread) {
	C.gpu_leave(d.c, before.c)
	runtime.UnlockOSThread()
}

// Multiprocessors returns the number of SMs or compute units.
func (d *Device) Multiprocessors() (int, error) {
	var count, attribute C.int = 0, C.k_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
	if d.Runtime.Platform == HIP {
		attribute = C.k_hipDeviceAttributeMultiprocessorCount
	}
	err := d.check("count the multiprocessors", C.gpu_device_attribute(d.c, &count, attribute, d.c.ordinal))
	return int(count), err
}

// Alloc returns size bytes of device memory.
func (d *Device) Alloc(size int) (uint64, error) {
	var addr C.gpu_handle
	if code := C.gpu_mem_alloc(d.c, &addr, C.size_t(size)); code != 0 {
		return 0, d.check(fmt.Sprintf("allocate %d bytes on device %d", size, d.Ordinal), code)
	}
	return uint64(addr), nil
}

// Free releases memory from Alloc. It waits for all work on the device.
func (d *Device) Free(addr uint64) error {
	return d.check("free memory", C.gpu_mem_free(d.c, C.gpu_handle(addr)))
}

// Allocation is a whole block of device memory.
type Allocation struct {
	Base uint64
	Size int
	// ID tells it from every other allocation of the process, even at the same address.
	ID uint64
}

// Allocation returns the block around addr.
func (d *Device) Allocation(addr uint64) (Allocation, error) {
	var base, id C.gpu_handle
	var size C.size_t
	code := C.gpu_mem_range(d.c, &base, &size, C.gpu_handle(addr))
	if code == 0 {
		code = C.gpu_mem_attribute(d.c, unsafe.Pointer(&id), C.GPU_BUFFER_ID, base)
	}
	return Allocation{uint64(base), int(size), uint64(id)}, d.check("look up device memory", code)
}

// IPCHandle lets another process of the node map an allocation.
type IPCHandle [64]byte

// Export returns the handle of the allocation that starts at base.
func (d *Device) Export(base uint64) (IPCHandle, error) {
	var handle IPCHandle
	err := d.check("export memory",
		C.gpu_ipc_export(d.c, (*C.gpu_ipc_handle)(unsafe.Pointer(&handle)), C.gpu_handle(base)))
	return handle, err
}

// Import maps another process's allocation, on this device or one that it Reaches.
func (d *Device) Import(handle IPCHandle) (uint64, error) {
	var base C.gpu_handle
	err := d.check("import memory",
		C.gpu_ipc_open(d.c, &base, *(*C.gpu_ipc_handle)(unsafe.Pointer(&handle)), C.GPU_IPC_ENABLE_PEER))
	return uint64(base), err
}

// Unimport undoes Import. Like Free, it may wait for all work on the device.
func (d *Device) Unimport(base uint64) error {
	return d.check("unmap imported memory", C.gpu_ipc_close(d.c, C.gpu_handle(base)))
}

// HostAddress returns the address by which [Device.Copy] takes host memory.
// The memory must not be on a goroutine's stack.
func HostAddress(memory []byte) uint64 { return basesession.Address(backend.Buffer{Host: memory}) }

// Register pins mapped host memory, so that copies to and from it run on a copy
// engine. It returns the address by which kernels, WriteValue and WaitValue reach it.
func (d *Device) Register(memory []byte) (uint64, error) {
	host := C.gpu_handle(HostAddress(memory))
	const flags = C.GPU_REGISTER_PORTABLE | C.GPU_REGISTER_MAPPED
	if code := C.gpu_host_register(d.c, host, C.size_t(len(memory)), flags); code != 0 {
		return 0, d.check(fmt.Sprintf("pin %d bytes of host memory", len(memory)), code)
	}
	return d.registered(memory)
}

func (d *Device) registered(memory []byte) (uint64, error) {
	var addr C.gpu_handle
	err := d.check("map pinned memory", C.gpu_host_address(d.c, &addr, C.gpu_handle(HostAddress(memory)), 0))
	return uint64(addr), err
}

// Unregister undoes Register. Like Free, it may wait for all work on the device.
func (d *Device) Unregister(memory []byte) error {
	return d.check("unpin host memory", C.gpu_host_unregister(d.c, C.gpu_handle(HostAddress(memory))))
}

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
