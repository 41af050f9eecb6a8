package backend

import "fmt"

// Kind is a kind of operation. The values cross process boundaries and never change.
type Kind uint8

// The kinds of operation. Below, n is the number of ranks and r this rank.
const (
	// AllReduce: Dst and Src hold Count elements. In place: Dst is Src.
	AllReduce Kind = iota + 1
	// Reduce is AllReduce with Dst on Root only.
	Reduce
	// Broadcast: Dst holds Count elements, and is the source on Root. Src is unused.
	Broadcast
	// AllGather: Src holds one share and Dst n. In place: Src is share r of Dst.
	AllGather
	// Gather is AllGather with Dst on Root only.
	Gather
	// Scatter: Src, on Root only, holds n shares and Dst one. In place: Dst is share r of Src.
	Scatter
	// ReduceScatter: Src holds n shares and Dst one. In place: Dst is share r of Src.
	ReduceScatter
	// AllToAll: share p of Src goes to share r of rank p's Dst. Never in place.
	AllToAll
	// AllGatherV to AllToAllV are the same with Counts in place of Count.
	AllGatherV
	GatherV
	ScatterV
	ReduceScatterV
	AllToAllV
	// Barrier completes when every rank's stream has reached it.
	Barrier
	// Batch runs Transfers together: none waits for another to finish, except
	// that those in one direction between two ranks keep their order.
	Batch

	// Copy copies Src to Dst, which have one size and may be in any spaces.
	Copy
	// Record marks the stream's present end with Event.
	Record
	// Wait holds the stream until Event's latest Record before this call is
	// reached. On a stream under capture it waits on the host instead.
	Wait

	// The kinds below let a program use its own device memory and streams with
	// a backend in a plugin process. Export, Import and Unimport act at once, on no stream.

	// Signal stores the low 32 bits of Value in Dst, 4 bytes of SharedMemory.
	// On a stream under capture, Submit returns ErrCapturing.
	Signal
	// Await holds the stream until Dst, as for Signal, has reached Value, counting modulo 2^32.
	Await
	// Export sets Dst to the whole allocation around Src, Handle to what Import
	// needs for it, and Value to a number that no other allocation has had.
	Export
	// Import maps the allocation that Handle names, and sets Dst.Addr.
	Import
	// Unimport unmaps Dst.Addr.
	Unimport
)

var kindNames = []string{
	"allreduce", "reduce", "broadcast", "allgather", "gather", "scatter", "reducescatter", "alltoall",
	"allgatherv", "gatherv", "scatterv", "reducescatterv", "alltoallv", "barrier", "batch",
	"copy", "record", "wait", "signal", "await", "export", "import", "unimport",
}

func (k Kind) String() string { return enumName(kindNames, "kind", uint8(k)) }

// Reduces reports whether the kind uses Op.Reduction.
func (k Kind) Reduces() bool {
	return k == AllReduce || k == Reduce || k == ReduceScatter || k == ReduceScatterV
}

// Type is an element type. The values cross process boundaries and never change.
type Type uint8

// The element types.
const (
	Int8 Type = iota + 1
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

var (
	typeNames = []string{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16",
		"bfloat16", "float32", "float64"}
	typeSizes = [256]uint8{Int8: 1, Uint8: 1, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
		Float16: 2, BFloat16: 2, Float32: 4, Float64: 8}
)

func (t Type) String() string { return enumName(typeNames, "type", uint8(t)) }

// Size returns the bytes in one element, or 0 for an unknown type.
func (t Type) Size() int { return int(typeSizes[t]) }

// Reduction combines the ranks' elements. The values cross process boundaries and never change.
type Reduction uint8

// The reductions. Integers wrap around. Avg is the sum divided by the number
// of ranks, rounded toward zero for integers.
const (
	Sum Reduction = iota + 1
	Prod
	Min
	Max
	Avg
)

var reductionNames = []string{"sum", "prod", "min", "max", "avg"}

func (r Reduction) String() string { return enumName(reductionNames, "reduction", uint8(r)) }

func enumName(names []string, what string, value uint8) string {
	if value == 0 || int(value) > len(names) {
		return fmt.Sprintf("%s(%d)", what, value)
	}
	return names[value-1]
}
