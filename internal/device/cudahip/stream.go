package cudahip

// #include "calls.h"
import "C"

import (
	"runtime"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Stream and Event are the runtime's own handles. Stream 0 is the default stream.
type (
	Stream = backend.Stream
	Event  = backend.Event
)

// NewStream returns a stream that does not synchronise with the default stream.
func (d *Device) NewStream(highPriority bool) (Stream, error) {
	var least, priority C.int
	if highPriority {
		if err := d.check("get stream priorities", C.gpu_priority_range(d.c, &least, &priority)); err != nil {
			return 0, err
		}
	}
	var stream C.gpu_handle
	err := d.check("create a stream", C.gpu_stream_create(d.c, &stream, C.GPU_STREAM_NON_BLOCKING, priority))
	return Stream(stream), err
}

// DestroyStream frees a stream.
func (d *Device) DestroyStream(stream Stream) error {
	return d.check("destroy a stream", C.gpu_stream_destroy(d.c, C.gpu_handle(stream)))
}

func (d *Device) ready(step string, code C.int) (bool, error) {
	if code == C.GPU_NOT_READY {
		return false, nil
	}
	return code == 0, d.check(step, code)
}

// Idle reports whether a stream has finished its work. A stream under capture gives backend.ErrCapturing.
func (d *Device) Idle(stream Stream) (bool, error) {
	var status C.int
	code := C.gpu_capture_status(d.c, C.gpu_handle(stream), &status)
	// A query of the default stream would ruin the capture of a stream that synchronises with it.
	if code == C.GPU_CAPTURE_IMPLICIT || code == 0 && status != 0 {
		return false, backend.ErrCapturing
	}
	if code == 0 {
		code = C.gpu_stream_query(d.c, C.gpu_handle(stream))
	}
	return d.ready("query a stream", code)
}

// Synchronize waits until the stream is idle. Nothing can interrupt it.
func (d *Device) Synchronize(stream Stream) error {
	return d.check("wait for a stream", C.gpu_stream_synchronize(d.c, C.gpu_handle(stream)))
}

// NewEvent returns an event without timing.
func (d *Device) NewEvent() (Event, error) {
	var event C.gpu_handle
	err := d.check("create an event", C.gpu_event_create(d.c, &event, C.GPU_EVENT_NO_TIMING))
	return Event(event), err
}

// DestroyEvent frees an event.
func (d *Device) DestroyEvent(event Event) error {
	return d.check("destroy an event", C.gpu_event_destroy(d.c, C.gpu_handle(event)))
}

// Record marks the stream's present end. Under capture the event serves only
// WaitEvent, which then draws another stream into the capture or joins it back.
func (d *Device) Record(stream Stream, event Event) error {
	return d.check("record an event", C.gpu_event_record(d.c, C.gpu_handle(event), C.gpu_handle(stream)))
}

// WaitEvent holds the stream until the event's latest Record is reached.
func (d *Device) WaitEvent(stream Stream, event Event) error {
	return d.check("make a stream wait", C.gpu_stream_wait_event(d.c, C.gpu_handle(stream), C.gpu_handle(event), 0))
}

// Reached reports whether the event's latest Record has been reached.
func (d *Device) Reached(event Event) (bool, error) {
	return d.ready("query an event", C.gpu_event_query(d.c, C.gpu_handle(event)))
}

// Copy enqueues a copy. Each side is device memory, imported memory or the
// [HostAddress] of registered memory. Other host memory may block the call.
func (d *Device) Copy(stream Stream, dst, src uint64, size int) error {
	return d.copy(stream, dst, src, size, C.k_hipMemcpyDefault)
}

// CopyByEngine is Copy between device addresses. Where the runtime can be asked
// to keep the copy off the compute units (HIP from 6.1), it asks.
func (d *Device) CopyByEngine(stream Stream, dst, src uint64, size int) error {
	const since = 6_01_00000
	if d.Runtime.Platform == HIP && d.Runtime.version >= since {
		return d.copy(stream, dst, src, size, C.k_hipMemcpyDeviceToDeviceNoCU)
	}
	return d.Copy(stream, dst, src, size)
}

func (d *Device) copy(stream Stream, dst, src uint64, size int, kind C.int) error {
	return d.check("copy", C.gpu_copy(d.c, C.gpu_handle(dst), C.gpu_handle(src), C.size_t(size),
		kind, C.gpu_handle(stream)))
}

// Fill enqueues setting size bytes of device memory to value.
func (d *Device) Fill(stream Stream, addr uint64, value byte, size int) error {
	return d.check("fill memory",
		C.gpu_mem_set(d.c, C.gpu_handle(addr), C.uchar(value), C.size_t(size), C.gpu_handle(stream)))
}

// WriteValue enqueues a store to a 4-byte word, in device memory or at an address from Register.
// HIP does not capture it, nor WaitValue: it runs them at once.
func (d *Device) WriteValue(stream Stream, addr uint64, value uint32) error {
	return d.check("enqueue a store",
		C.gpu_stream_write(d.c, C.gpu_handle(stream), C.gpu_handle(addr), C.uint32_t(value), 0))
}

// Comparison is the condition of [Device.WaitValue].
type Comparison uint

// The comparisons. AtLeast counts modulo 2^32 on CUDA, and is plain unsigned on HIP.
// AnyBit holds when the word and the value have a set bit in common.
const (
	AtLeast Comparison = C.GPU_WAIT_AT_LEAST
	AnyBit  Comparison = C.GPU_WAIT_ANY_BIT
)

// WaitValue holds the stream until the word, as for WriteValue, compares so with value.
func (d *Device) WaitValue(stream Stream, addr uint64, comparison Comparison, value uint32) error {
	return d.check("enqueue a wait",
		C.gpu_stream_wait(d.c, C.gpu_handle(stream), C.gpu_handle(addr), C.uint32_t(value), C.uint(comparison)))
}

// CaptureID returns 0 for a stream that is not being captured. Otherwise it returns
// a number that the streams of that capture share, and that no other capture has.
func (d *Device) CaptureID(stream Stream) (uint64, error) {
	if stream == 0 {
		return 0, nil // the default stream cannot be captured
	}
	var status C.int
	var id C.ulonglong
	code := C.gpu_capture_info(d.c, C.gpu_handle(stream), &status, &id, nil, nil, nil)
	if code != 0 || status == 0 {
		return 0, d.check("query a stream's capture", code)
	}
	return uint64(id) + 1, nil
}

// Graph is captured work that is ready to launch.
type Graph uint64

// Capture returns the work that enqueue puts on the stream. It captures in the
// strictest mode, as PyTorch does.
func (d *Device) Capture(stream Stream, enqueue func() error) (Graph, error) {
	// A capture ends on the thread that began it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	code := C.gpu_capture_begin(d.c, C.gpu_handle(stream), C.GPU_CAPTURE_GLOBAL)
	if err := d.check("begin a capture", code); err != nil {
		return 0, err
	}
	failure := enqueue()
	var graph, exec C.gpu_handle
	err := d.check("end a capture", C.gpu_capture_end(d.c, C.gpu_handle(stream), &graph))
	if err == nil {
		defer C.gpu_graph_destroy(d.c, graph)
	}
	if failure != nil {
		return 0, failure
	}
	if err == nil {
		err = d.check("instantiate a graph", C.gpu_graph_instantiate(d.c, &exec, graph, 0))
	}
	return Graph(exec), err
}

// LaunchGraph enqueues one replay.
func (d *Device) LaunchGraph(stream Stream, graph Graph) error {
	return d.check("launch a graph", C.gpu_graph_launch(d.c, C.gpu_handle(graph), C.gpu_handle(stream)))
}

// DestroyGraph frees a graph.
func (d *Device) DestroyGraph(graph Graph) error {
	return d.check("destroy a graph", C.gpu_graph_exec_destroy(d.c, C.gpu_handle(graph)))
}
