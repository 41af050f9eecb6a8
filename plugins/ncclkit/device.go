package ncclkit

/*
#include "../../internal/device/basesession/hostcopy.h"

static void *host_copy_function(void) { return run_host_copy; }
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Runtime is one device of a vendor's runtime. Streams and events are the runtime's own handles.
// Methods may be called concurrently, and from any thread, but always after Select on that thread.
// Only Free and FreePinned may wait for work on the device.
type Runtime interface {
	// Select makes the device current on the calling thread.
	Select() error

	Alloc(size int) (uint64, error)
	Free(addr uint64) error
	// AllocPinned returns host memory that the device can copy to and from while the host goes on.
	AllocPinned(size int) (unsafe.Pointer, error)
	FreePinned(memory unsafe.Pointer) error

	// NewStream may return 0 for the default stream, which is never destroyed.
	NewStream(config backend.StreamConfig) (backend.Stream, error)
	DestroyStream(stream backend.Stream) error
	// Idle reports whether the stream has finished its work.
	Idle(stream backend.Stream) (bool, error)

	NewEvent() (backend.Event, error)
	DestroyEvent(event backend.Event) error
	// Record marks the stream's present end, and Wait holds a stream until the latest such mark is Reached.
	// On a stream that is being captured into a graph, Idle, Record and Wait answer backend.ErrCapturing.
	Record(stream backend.Stream, event backend.Event) error
	Wait(stream backend.Stream, event backend.Event) error
	Reached(event backend.Event) (bool, error)

	// Copy enqueues a copy. Host memory is pinned unless the stream is idle.
	Copy(stream backend.Stream, dst, src uint64, size int, direction Direction) error
	// CallOnHost enqueues a call of the C function void function(void *data), which later work waits for.
	CallOnHost(stream backend.Stream, function, data unsafe.Pointer) error
}

// Direction says which sides of a copy are device memory.
type Direction int

// The directions.
const (
	HostToDevice Direction = iota + 1
	DeviceToHost
	DeviceToDevice
)

// Device is the half of a backend.Session that does not communicate. [NewDevice] makes one.
// To take further kinds of operation, such as Export, embed that and handle them in Submit.
type Device interface {
	// These are backend.Session's. Submit gets the kinds from Copy on.
	Alloc(size int) (uint64, error)
	Free(addr uint64) error
	NewStream(config backend.StreamConfig) (backend.Stream, error)
	NewEvent() (backend.Event, error)
	Poll(event backend.Event) (bool, error)
	Submit(op *backend.Op) error
	Abort(cause error)
	Close() error

	// Enter ties the goroutine to its thread and makes the device current there, until leave.
	Enter() (leave func())
	// Err returns the cause of the first Abort, or nil.
	Err() error
	// Until polls until done says so or fails, or the device is aborted.
	Until(done func() (bool, error)) error
	// Idle reports whether the streams from NewStream have finished their work.
	Idle() bool
	// Drain aborts, and reports whether the streams then emptied. If not, Abandon stands for Close.
	Drain() bool
	Abandon()
}

// NewDevice adds to a runtime the keeping of memory, streams and events, copies in stream order, abort and close.
func NewDevice(r Runtime) Device { return device{basesession.NewSession(driver{r}), r} }

type device struct {
	*basesession.Session
	runtime Runtime
}

func (d device) Enter() func() {
	runtime.LockOSThread()
	if err := d.runtime.Select(); err != nil {
		d.Abort(err)
	}
	return runtime.UnlockOSThread
}

func (device) Abandon() {}

// driver fits a Runtime to basesession.Driver.
type driver struct{ r Runtime }

func (d driver) do(call func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := d.r.Select(); err != nil {
		return err
	}
	return call()
}

func get[T any](d driver, call func() (T, error)) (value T, err error) {
	err = d.do(func() (err error) {
		value, err = call()
		return err
	})
	return value, err
}

func (d driver) Alloc(size int) (uint64, error) {
	return get(d, func() (uint64, error) { return d.r.Alloc(size) })
}

func (d driver) Free(addr uint64) error { return d.do(func() error { return d.r.Free(addr) }) }

func (d driver) AllocPinned(size int) ([]byte, error) {
	memory, err := get(d, func() (unsafe.Pointer, error) { return d.r.AllocPinned(size) })
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(memory), size), nil
}

func (d driver) FreePinned(memory []byte) error {
	return d.do(func() error { return d.r.FreePinned(unsafe.Pointer(&memory[0])) })
}

func (d driver) NewStream(config backend.StreamConfig) (backend.Stream, error) {
	return get(d, func() (backend.Stream, error) { return d.r.NewStream(config) })
}

func (d driver) DestroyStream(stream backend.Stream) error {
	return d.do(func() error { return d.r.DestroyStream(stream) })
}

func (d driver) Idle(stream backend.Stream) (bool, error) {
	return get(d, func() (bool, error) { return d.r.Idle(stream) })
}

func (d driver) NewEvent() (backend.Event, error) { return get(d, d.r.NewEvent) }

func (d driver) DestroyEvent(event backend.Event) error {
	return d.do(func() error { return d.r.DestroyEvent(event) })
}

func (d driver) Record(stream backend.Stream, event backend.Event) error {
	return d.do(func() error { return d.r.Record(stream, event) })
}

func (d driver) Wait(stream backend.Stream, event backend.Event) error {
	return d.do(func() error { return d.r.Wait(stream, event) })
}

func (d driver) Reached(event backend.Event) (bool, error) {
	return get(d, func() (bool, error) { return d.r.Reached(event) })
}

func (d driver) Copy(stream backend.Stream, dst, src backend.Buffer) error {
	to, from, direction := basesession.Address(dst), basesession.Address(src), DeviceToDevice
	switch toHost, fromHost := dst.Space != backend.DeviceMemory, src.Space != backend.DeviceMemory; {
	case toHost && fromHost:
		return d.copyOnHost(stream, to, from, dst.Size)
	case toHost:
		direction = DeviceToHost
	case fromHost:
		direction = HostToDevice
	}
	return d.do(func() error { return d.r.Copy(stream, to, from, dst.Size, direction) })
}

func (d driver) copyOnHost(stream backend.Stream, to, from uint64, size int) error {
	task := unsafe.Pointer(C.new_host_copy(C.uint64_t(to), C.uint64_t(from), C.size_t(size)))
	if task == nil {
		return errors.New("enqueue a host copy: out of memory")
	}
	err := d.do(func() error { return d.r.CallOnHost(stream, C.host_copy_function(), task) })
	if err != nil {
		C.free(task)
	}
	return err
}

// Unblock has nothing to do: only the library's kernels wait, and aborting their communicators ends them.
func (driver) Unblock([]backend.Stream) {}
