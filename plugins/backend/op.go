package backend

// Op is one operation. gorun has checked it against its [Kind]'s rules.
//
// Dst and Src do not overlap, except in the in-place position that the kind
// names. A buffer that the kind does not use on this rank is empty. Buffers are
// aligned to their element size only. Unless the backend is synchronous, gorun
// leaves out collectives and transfers that move nothing on any rank.
type Op struct {
	Kind   Kind
	Stream Stream
	// CallerStream says that Stream is the program's own, not one from
	// NewStream. Such a stream may be under graph capture.
	CallerStream bool

	Comm Comm
	// Seq counts the communicator's collectives from 0, alike on every member.
	// Ranks may run one collective on different streams.
	Seq uint64

	Type      Type
	Reduction Reduction
	// Root is a rank of the communicator.
	Root     int
	Dst, Src Buffer
	// Count is the number of elements in one rank's share, for the even kinds.
	Count int
	// Counts holds each rank's share for the uneven kinds, in elements. Shares
	// lie end to end in rank order. For AllToAllV it describes Dst, and SrcCounts Src.
	Counts, SrcCounts []int
	// Transfers holds the sends and receives of a Batch.
	Transfers []Transfer

	// Event is for Record and Wait.
	Event Event
	// Value is for Signal, Await and Export.
	Value uint64
	// Handle is for Export and Import.
	Handle []byte

	// Cancel, if not nil, is closed when a synchronous backend should give up
	// on the operation and return an error. gorun then aborts the communicator.
	Cancel <-chan struct{}
}

// Transfer is one send or receive. The k-th send from one rank to another on a
// communicator meets the k-th receive there. Peer is never the rank itself.
type Transfer struct {
	Send bool
	// Peer is a rank of the communicator.
	Peer   int
	Buffer Buffer
	Type   Type
	// Seq is that k, from 0.
	Seq uint64
}

// Space is a kind of memory.
type Space uint8

// The kinds of memory.
const (
	// PrivateMemory is host memory of the rank's process. A plugin never sees it.
	PrivateMemory Space = iota
	// SharedMemory is host memory in the node's shared heap.
	SharedMemory
	// DeviceMemory is memory from Session.Alloc or Import, or the program's own.
	DeviceMemory
)

// Buffer is a range of memory that stays valid until the operation completes.
type Buffer struct {
	Space Space
	// Caller says that this DeviceMemory is the program's own, not from Session.Alloc.
	Caller bool
	// Host is the memory itself, except for DeviceMemory.
	Host []byte
	// Addr is the device address, or for SharedMemory the offset in the heap.
	Addr uint64
	// Size is in bytes.
	Size int
}

// Slice returns size bytes of b from offset.
func (b Buffer) Slice(offset, size int) Buffer {
	if b.Space != DeviceMemory {
		b.Host = b.Host[offset : offset+size]
	}
	if b.Space != PrivateMemory {
		b.Addr += uint64(offset)
	}
	b.Size = size
	return b
}
