package main

import (
	"sync"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/ncclkit"
)

// The runtime's constants.
const (
	notReady          = 600
	streamNonBlocking = 1
	eventNoTiming     = 2
)

var api struct {
	Init          ncclkit.Function `symbol:"cuInit"`
	Open          ncclkit.Function `symbol:"cuDevicePrimaryCtxRetain"`
	Select        ncclkit.Function `symbol:"cuCtxSetCurrent"`
	Alloc         ncclkit.Function `symbol:"cuMemAlloc_v2"`
	Free          ncclkit.Function `symbol:"cuMemFree_v2"`
	AllocPinned   ncclkit.Function `symbol:"cuMemAllocHost_v2"`
	FreePinned    ncclkit.Function `symbol:"cuMemFreeHost"`
	NewStream     ncclkit.Function `symbol:"cuStreamCreateWithPriority"`
	DestroyStream ncclkit.Function `symbol:"cuStreamDestroy_v2"`
	QueryStream   ncclkit.Function `symbol:"cuStreamQuery"`
	NewEvent      ncclkit.Function `symbol:"cuEventCreate"`
	DestroyEvent  ncclkit.Function `symbol:"cuEventDestroy_v2"`
	Record        ncclkit.Function `symbol:"cuEventRecord"`
	Wait          ncclkit.Function `symbol:"cuStreamWaitEvent"`
	QueryEvent    ncclkit.Function `symbol:"cuEventQuery"`
	Copy          ncclkit.Function `symbol:"cuMemcpyAsync"`
	CallOnHost    ncclkit.Function `symbol:"cuLaunchHostFunc"`
}

var loadRuntime = sync.OnceValues(func() (backend.Library, error) {
	library, err := ncclkit.Bind(ncclkit.Search{
		Name: "CUDA", Variable: "GORUN_ACME_RUNTIME", Install: "install NVIDIA's driver",
		Sonames: []string{"libcuda.so.1"}, Dirs: []string{"/usr/local/nvidia/lib64"},
	}, &api)
	if err != nil {
		return library, err
	}
	return library, api.Init.Do(0)
})

// device implements ncclkit.Runtime.
type device struct{ context uint64 }

func openDevice(ordinal int) (d device, err error) {
	if _, err = loadRuntime(); err == nil {
		err = api.Open.Do(&d.context, ordinal)
	}
	return d, err
}

func (d device) Select() error { return api.Select.Do(d.context) }

func (device) Alloc(size int) (addr uint64, err error) {
	err = api.Alloc.Do(&addr, size)
	return addr, err
}

func (device) AllocPinned(size int) (memory unsafe.Pointer, err error) {
	err = api.AllocPinned.Do(&memory, size)
	return memory, err
}

func (device) NewStream(config backend.StreamConfig) (stream backend.Stream, err error) {
	priority := 0
	if config.HighPriority {
		priority = -1
	}
	if !config.Default {
		err = api.NewStream.Do(&stream, streamNonBlocking, priority)
	}
	return stream, err
}

func (device) NewEvent() (event backend.Event, err error) {
	err = api.NewEvent.Do(&event, eventNoTiming)
	return event, err
}

func (device) Free(addr uint64) error                         { return api.Free.Do(addr) }
func (device) FreePinned(memory unsafe.Pointer) error         { return api.FreePinned.Do(memory) }
func (device) DestroyStream(s backend.Stream) error           { return api.DestroyStream.Do(s) }
func (device) Idle(s backend.Stream) (bool, error)            { return api.QueryStream.Query(notReady, s) }
func (device) DestroyEvent(e backend.Event) error             { return api.DestroyEvent.Do(e) }
func (device) Record(s backend.Stream, e backend.Event) error { return api.Record.Do(e, s) }
func (device) Wait(s backend.Stream, e backend.Event) error   { return api.Wait.Do(s, e, 0) }
func (device) Reached(e backend.Event) (bool, error)          { return api.QueryEvent.Query(notReady, e) }

func (device) Copy(s backend.Stream, dst, src uint64, size int, _ ncclkit.Direction) error {
	return api.Copy.Do(dst, src, size, s)
}

func (device) CallOnHost(s backend.Stream, function, data unsafe.Pointer) error {
	return api.CallOnHost.Do(s, function, data)
}
