// Package oplog is where the ranks of a node publish their recent operations,
// so that the agent can say who waits for whom.
//
// The segment holds a header, then a fixed number of slots for each local rank.
// A rank reuses its slots in turn and passes over those still pending. It reads
// no clock: the agent notes when it first sees a ticket.
package oplog

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Record describes one operation, or one transfer of a batch.
type Record struct {
	// Comm is the communicator's ID.
	Comm uint64
	// Seq is backend.Op.Seq, or for a transfer backend.Transfer.Seq.
	Seq uint64
	// Count is the number of elements in a share or transfer. For the uneven kinds
	// it is the sum of the counts, and 0 for AllToAllV, so members must agree on it.
	Count int64
	// Peer is the world rank of the root or of a transfer's other end, or -1.
	Peer int32
	// Stream is the stream's number. It is negative for one of the policy's or the caller's.
	Stream int32
	// Kind is backend.Batch for a transfer.
	Kind      backend.Kind
	Type      backend.Type
	Reduction backend.Reduction
	// Send gives a transfer's direction.
	Send bool
	// Device says that the operation runs on a backend that does not itself compare the members' arguments.
	Device bool
}

// Entry is a Record as the agent sees it.
type Entry struct {
	Record
	// Ticket grows with each record of a rank.
	Ticket  uint64
	Pending bool
}

type header struct {
	ranks, slots, slotSize, cores uint32
	_                             [48]byte
}

// slot.state is 0 while empty, then beingWritten, then twice the ticket, plus 1 while pending.
type slot struct {
	state  atomic.Uint64
	record Record
	_      [16]byte
}

const (
	headerSize   = int(unsafe.Sizeof(header{}))
	slotSize     = int(unsafe.Sizeof(slot{}))
	slotsPerRank = 128
	beingWritten = 1
)

// Board is a mapped board.
type Board struct {
	memory []byte
	header header
}

// Create makes the board of a node with that many ranks. The file is for the
// ranks; the caller closes it.
func Create(ranks int) (*Board, *os.File, error) {
	h := header{ranks: uint32(ranks), slots: slotsPerRank, slotSize: uint32(slotSize), cores: uint32(runtime.NumCPU())}
	file, err := ipc.NewSegment("board", h.size())
	if err != nil {
		return nil, nil, err
	}
	memory, err := ipc.Map(file, 0, h.size())
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	*(*header)(unsafe.Pointer(&memory[0])) = h
	return &Board{memory: memory, header: h}, file, nil
}

func (h header) size() int { return headerSize + int(h.ranks)*int(h.slots)*int(h.slotSize) }

// Open maps a board from Create. The caller closes file.
func Open(file *os.File) (*Board, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	memory, err := ipc.Map(file, 0, max(int(info.Size()), headerSize))
	if err != nil {
		return nil, err
	}
	b := &Board{memory: memory}
	if int(info.Size()) >= headerSize {
		b.header = *(*header)(unsafe.Pointer(&memory[0]))
	}
	if h := b.header; bits.OnesCount32(h.slots) != 1 || int(h.slotSize) < slotSize || h.size() > len(memory) {
		return nil, errors.Join(fmt.Errorf("the agent's board of %d bytes is malformed", info.Size()), b.Close())
	}
	return b, nil
}

// Cores returns the number of CPUs that the node's ranks have between them.
func (b *Board) Cores() int { return int(b.header.cores) }

// Close unmaps the board, and ends the use of its writers.
func (b *Board) Close() error { return ipc.Unmap(b.memory) }

func (b *Board) slot(localRank int, ticket uint64) *slot {
	index := localRank*int(b.header.slots) + int(ticket&uint64(b.header.slots-1))
	return (*slot)(unsafe.Pointer(&b.memory[headerSize+index*int(b.header.slotSize)]))
}

// Snapshot returns a rank's records, oldest first. A rank with every slot
// pending publishes nothing newer until one is done.
func (b *Board) Snapshot(localRank int) []Entry {
	var entries []Entry
	for i := range uint64(b.header.slots) {
		s := b.slot(localRank, i)
		state := s.state.Load()
		if record := s.record; state > beingWritten && s.state.Load()>>1 == state>>1 {
			entries = append(entries, Entry{Record: record, Ticket: state >> 1, Pending: state&1 == 1})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Ticket, b.Ticket) })
	return entries
}

// Writer publishes one rank's records. Calls of Begin must not overlap each other.
type Writer struct {
	first          *slot
	mask, slotSize uint64
	tickets        uint64
	// full spares Begin its search until the next End.
	full atomic.Bool
}

// Writer returns the only writer of a rank.
func (b *Board) Writer(localRank int) *Writer {
	return &Writer{first: b.slot(localRank, 0), mask: uint64(b.header.slots - 1), slotSize: uint64(b.header.slotSize)}
}

func (w *Writer) slot(ticket uint64) *slot {
	return (*slot)(unsafe.Add(unsafe.Pointer(w.first), ticket&w.mask*w.slotSize))
}

// Begin publishes a pending record and returns its ticket, or 0 if there is no room.
func (w *Writer) Begin(record *Record) uint64 {
	if w.full.Load() {
		return 0
	}
	for range w.mask + 1 {
		w.tickets++
		ticket := w.tickets
		s := w.slot(ticket)
		if s.state.Load()&1 == 0 {
			s.state.Store(beingWritten)
			s.record = *record
			s.state.Store(ticket<<1 | 1)
			return ticket
		}
	}
	w.full.Store(true)
	return 0
}

// End marks the record with that ticket as done.
func (w *Writer) End(ticket uint64) {
	if ticket != 0 {
		w.slot(ticket).state.Store(ticket << 1)
	}
	if w.full.Load() { // also for ticket 0, whose Begin may have set it after the last other End
		w.full.Store(false)
	}
}

// Call describes the arguments, as in "allreduce(1024 float32, sum)".
func (r Record) Call() string {
	data := fmt.Sprintf("%d %v", r.Count, r.Type)
	switch {
	case r.Kind == backend.Barrier:
		return "barrier"
	case r.Kind == backend.Batch && r.Send:
		return fmt.Sprintf("send(%s, to rank %d)", data, r.Peer)
	case r.Kind == backend.Batch:
		return fmt.Sprintf("recv(%s, from rank %d)", data, r.Peer)
	case r.Kind == backend.AllToAllV:
		data = r.Type.String()
	}
	if r.Kind.Reduces() {
		data += ", " + r.Reduction.String()
	}
	if r.Peer >= 0 {
		data += fmt.Sprintf(", root rank %d", r.Peer)
	}
	return fmt.Sprintf("%v(%s)", r.Kind, data)
}

// Agrees reports whether two ranks' records of one operation have arguments that fit.
func (r Record) Agrees(other Record) bool {
	switch {
	case r.Kind != other.Kind:
		return false
	case r.Kind == backend.Barrier:
		return true
	case r.Count != other.Count, r.Type != other.Type:
		return false
	}
	return r.Kind == backend.Batch || r.Peer == other.Peer && (!r.Kind.Reduces() || r.Reduction == other.Reduction)
}
