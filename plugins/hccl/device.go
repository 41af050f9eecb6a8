package hccl

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// device is one NPU as a basesession.Driver.
type device struct {
	*library
	context C.acl_handle
	soc     string
}

// open makes the device current on the calling thread, for good.
func (l *library) open(ordinal int) (*device, error) {
	if ordinal < 0 || ordinal >= l.devices {
		return nil, fmt.Errorf("AscendCL has no device %d: it shows %d; check ASCEND_RT_VISIBLE_DEVICES",
			ordinal, l.devices)
	}
	var context C.acl_handle
	code := C.acl_set_device(l.acl, C.int32_t(ordinal))
	if code == 0 {
		code = C.acl_get_context(l.acl, &context)
	}
	if err := l.checkACL(fmt.Sprint("open device ", ordinal), code); err != nil {
		return nil, err
	}
	return &device{l, context, C.GoString(C.acl_soc_name(l.acl))}, nil
}

// do makes a call with the device's context current, and then restores the thread's own.
func (d *device) do(step string, call func() C.int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before C.acl_handle
	C.acl_get_context(d.acl, &before) // it fails on a thread without one
	if before != d.context {
		if err := d.checkACL("set the context", C.acl_set_context(d.acl, d.context)); err != nil {
			return err
		}
		if before != 0 {
			defer C.acl_set_context(d.acl, before)
		}
	}
	return d.checkACL(step, call())
}

func (d *device) Alloc(size int) (uint64, error) {
	var addr C.acl_handle
	err := d.do(fmt.Sprintf("allocate %d bytes", size), func() C.int {
		return C.acl_mem_alloc(d.acl, &addr, C.size_t(size), C.k_ACL_MEM_MALLOC_HUGE_FIRST)
	})
	return uint64(addr), err
}

func (d *device) Free(addr uint64) error {
	return d.do("free memory", func() C.int { return C.acl_mem_free(d.acl, C.acl_handle(addr)) })
}

func (d *device) AllocPinned(size int) ([]byte, error) {
	var host unsafe.Pointer
	err := d.do("allocate pinned memory", func() C.int { return C.acl_host_alloc(d.acl, &host, C.size_t(size)) })
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(host), size), nil
}

func (d *device) FreePinned(memory []byte) error {
	return d.do("free pinned memory", func() C.int { return C.acl_host_free(d.acl, unsafe.Pointer(&memory[0])) })
}

// NewStream ignores config: HCCL refuses the default stream, and AscendCL has no priorities.
func (d *device) NewStream(backend.StreamConfig) (backend.Stream, error) {
	var stream C.acl_handle
	if err := d.do("create a stream", func() C.int { return C.acl_stream_create(d.acl, &stream) }); err != nil {
		return 0, err
	}
	// By default a stream goes on after a task has failed, and its events report success.
	err := d.do("make a stream stop on failure", func() C.int {
		return C.acl_stream_failure_mode(d.acl, stream, C.k_ACL_STOP_ON_FAILURE)
	})
	if err != nil {
		return 0, errors.Join(err, d.DestroyStream(backend.Stream(stream)))
	}
	return backend.Stream(stream), nil
}

func (d *device) DestroyStream(stream backend.Stream) error {
	return d.do("destroy a stream", func() C.int { return C.acl_stream_destroy(d.acl, C.acl_handle(stream)) })
}

func (d *device) Idle(stream backend.Stream) (bool, error) {
	var status C.int
	err := d.do("query a stream", func() C.int { return C.acl_stream_query(d.acl, C.acl_handle(stream), &status) })
	return err == nil && status == C.k_ACL_STREAM_STATUS_COMPLETE, err
}

func (d *device) NewEvent() (backend.Event, error) {
	var event C.acl_handle
	err := d.do("create an event", func() C.int {
		return C.acl_event_create(d.acl, &event, C.k_ACL_EVENT_SYNC|C.k_ACL_EVENT_CAPTURE_STREAM_PROGRESS)
	})
	return backend.Event(event), err
}

func (d *device) DestroyEvent(event backend.Event) error {
	return d.do("destroy an event", func() C.int { return C.acl_event_destroy(d.acl, C.acl_handle(event)) })
}

func (d *device) Record(stream backend.Stream, event backend.Event) error {
	return d.do("record an event", func() C.int {
		return C.acl_event_record(d.acl, C.acl_handle(event), C.acl_handle(stream))
	})
}

func (d *device) Wait(stream backend.Stream, event backend.Event) error {
	return d.do("make a stream wait", func() C.int {
		return C.acl_stream_wait_event(d.acl, C.acl_handle(stream), C.acl_handle(event))
	})
}

func (d *device) Reached(event backend.Event) (bool, error) {
	var status C.int
	err := d.do("query an event", func() C.int { return C.acl_event_query(d.acl, C.acl_handle(event), &status) })
	return err == nil && status == C.k_ACL_EVENT_RECORDED_STATUS_COMPLETE, err
}

// Copy within the host waits for the stream on releases without host functions.
func (d *device) Copy(stream backend.Stream, dst, src backend.Buffer) error {
	to, from, size := C.acl_handle(basesession.Address(dst)), C.acl_handle(basesession.Address(src)), C.size_t(dst.Size)
	var kind C.int
	switch toDevice, fromDevice := dst.Space == backend.DeviceMemory, src.Space == backend.DeviceMemory; {
	case toDevice && fromDevice:
		kind = C.k_ACL_MEMCPY_DEVICE_TO_DEVICE
	case toDevice:
		kind = C.k_ACL_MEMCPY_HOST_TO_DEVICE
	case fromDevice:
		kind = C.k_ACL_MEMCPY_DEVICE_TO_HOST
	default:
		return d.do("enqueue a host copy", func() C.int {
			return C.acl_host_copy(d.acl, C.acl_handle(stream), to, from, size)
		})
	}
	return d.do("copy", func() C.int { return C.acl_copy(d.acl, to, size, from, size, kind, C.acl_handle(stream)) })
}

// Unblock drops the streams' work, which is all the abort that Ascend has.
func (d *device) Unblock(streams []backend.Stream) {
	for _, stream := range streams {
		if idle, _ := d.Idle(stream); !idle && d.acl.stream_abort != nil {
			// A stream that stays stuck shows in Drain.
			_ = d.do("abort a stream", func() C.int { return C.acl_stream_abort(d.acl, C.acl_handle(stream)) })
		}
	}
}
