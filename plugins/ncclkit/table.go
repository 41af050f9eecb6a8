package ncclkit

// #include "api.h"
import "C"

import (
	"maps"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Table says how a library differs from NCCL.
type Table struct {
	// Search says where the library is.
	Search Search
	// Prefix stands in place of "nccl" in the names of its functions.
	Prefix string
	// Names holds the functions that are named otherwise, by NCCL's name without the prefix:
	// {"GetUniqueId": "cnclGetCliqueId"}. An empty name says that the library lacks the function.
	//
	// It must have GetUniqueId, CommInitRank, CommDestroy, CommAbort, GroupStart, GroupEnd, Send
	// and Recv. It may lack GetVersion, GetErrorString, GetLastError and CommGetAsyncError, and
	// also AllReduce, Reduce, ReduceScatter, Broadcast and AllGather, which gorun then builds itself.
	Names map[string]string
	// IDSize is the size in bytes of what GetUniqueId fills, from 17 to 1024. NCCL's is 128.
	IDSize int

	// Types and Reductions hold the library's number for each that it can reduce. Nil means all,
	// with NCCL's numbers. Data that is only moved goes as Int8, or else as Uint8.
	Types      map[backend.Type]int
	Reductions map[backend.Reduction]int
	// PeerErrors are the results that a dead peer can cause. They are reported a second late,
	// so that gorun can name the peer first. Nil means NCCL's. Success is always 0.
	PeerErrors []int

	// CreateComm, DestroyComm and AsyncError, if set, call a CommInitRank, CommDestroy or
	// CommGetAsyncError that takes other arguments than NCCL's. Each gets that function, and returns
	// the library's result, which for AsyncError is the communicator's error.
	CreateComm  func(f Function, comm *uint64, id []byte, size, rank, device int32) int
	DestroyComm func(f Function, comm uint64) int
	AsyncError  func(f Function, comm uint64) int

	// NonBlocking says that the library has the non-blocking communicators of NCCL 2.14, with the same
	// ncclConfig_t and ncclInProgress. CommInitRankConfig then takes the place of CommInitRank, and
	// CommGetAsyncError is needed. Otherwise each communicator gets a thread, which an abort may leave behind.
	NonBlocking bool
	// Release, if set, reads the number that GetVersion gives.
	Release func(version int) Release
	// Remedy, if set, returns what to tell the user after a failure, given the text of GetLastError.
	Remedy func(lastError string) string
}

// Release describes one version of a library.
type Release struct {
	// Version is shown to users.
	Version string
	// TooOld makes [Table.Load] refuse the library.
	TooOld bool
	// OneThread says that all calls for a non-blocking communicator must come from a thread of its own.
	OneThread bool
	// DestroyDelay is how long the library needs to pass on sends that are done on the device.
	DestroyDelay time.Duration
}

// withDefaults puts NCCL's values where the table has none.
func (t Table) withDefaults() Table {
	if t.Types == nil {
		t.Types = map[backend.Type]int{
			backend.Int8: C.k_ncclInt8, backend.Uint8: C.k_ncclUint8, backend.Int32: C.k_ncclInt32,
			backend.Uint32: C.k_ncclUint32, backend.Int64: C.k_ncclInt64, backend.Uint64: C.k_ncclUint64,
			backend.Float16: C.k_ncclFloat16, backend.BFloat16: C.k_ncclBfloat16,
			backend.Float32: C.k_ncclFloat32, backend.Float64: C.k_ncclFloat64,
		}
	}
	if t.Reductions == nil {
		t.Reductions = map[backend.Reduction]int{
			backend.Sum: C.k_ncclSum, backend.Prod: C.k_ncclProd, backend.Min: C.k_ncclMin,
			backend.Max: C.k_ncclMax, backend.Avg: C.k_ncclAvg,
		}
	}
	if t.PeerErrors == nil {
		t.PeerErrors = []int{C.k_ncclRemoteError, C.k_ncclSystemError}
	}
	return t
}

// symbol returns the library's name for a function, or "".
func (t Table) symbol(function string) string {
	if name, differs := t.Names[function]; differs {
		return name
	}
	return t.Prefix + function
}

// byteType is the type as which operations that do not reduce move their data.
func (t Table) byteType() (_ backend.Type, found bool) {
	if _, found = t.Types[backend.Int8]; found {
		return backend.Int8, true
	}
	_, found = t.Types[backend.Uint8]
	return backend.Uint8, found
}

// The other kinds come by gorun's fallback, as one group of sends and receives, which is how NCCL builds them too.
var kinds = []struct {
	kind     backend.Kind
	function string
}{
	{backend.AllReduce, "AllReduce"}, {backend.Reduce, "Reduce"}, {backend.Broadcast, "Broadcast"},
	{backend.AllGather, "AllGather"}, {backend.ReduceScatter, "ReduceScatter"}, {backend.AllGatherV, "Broadcast"},
	{backend.ReduceScatterV, "Reduce"}, {backend.Barrier, "AllReduce"}, {backend.Batch, "Send"},
}

// Describe completes a description of the devices with what the library can do. It loads nothing.
func (t Table) Describe(d backend.Description) backend.Description {
	d.DeviceMemory, d.Ordered = true, true
	types, reductions := slices.Sorted(maps.Keys(t.Types)), slices.Sorted(maps.Keys(t.Reductions))
	_, hasMax := t.withDefaults().Reductions[backend.Max]
	for _, k := range kinds {
		switch {
		case t.symbol(k.function) == "", k.kind == backend.Barrier && !hasMax:
		case !k.kind.Reduces():
			d.Capabilities = append(d.Capabilities, backend.Capability{Kind: k.kind})
		case t.Reductions == nil || len(reductions) > 0:
			d.Capabilities = append(d.Capabilities,
				backend.Capability{Kind: k.kind, Types: types, Reductions: reductions})
		}
	}
	return d
}
