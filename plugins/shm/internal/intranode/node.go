// Package intranode moves and reduces data among a communicator's ranks on one machine.
//
// The ranks share one sparse segment. A rank's position among them is its index.
// Buffers in the shared heap are read and written where they lie. Private
// buffers pass through the segment in pieces small enough for the cache, or the kernel copies them.
package intranode

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

const (
	cacheLine = 64
	// linePair keeps apart words that different ranks write: processors fetch lines in pairs.
	linePair = 2 * cacheLine
	pageSize = 4096
	// eagerChecks is how often a wait looks at the word that is likely to change, before it looks at all that could.
	eagerChecks = 64
)

// rankState holds the words of one rank that seldom change.
type rankState struct {
	// bell wakes the rank's sends and receives.
	bell ipc.Doorbell
	// reach is the number of posts that the rank has put to use.
	reach atomic.Uint32
	// withdrawn says that an operation failed, so its buffers may be in other use by now.
	withdrawn atomic.Bool
	// lanes is set before the rank's first operation. See offerLanes.
	lanes  uint32
	lender lender
	_      [linePair - 16 - unsafe.Sizeof(lender{})]byte
	// returned has a bit for each of the rank's blocks that a receiver has emptied.
	returned atomic.Uint32
	_        [linePair - 4]byte
}

// layout holds the offset of each part of the segment, which starts with the collectives' doorbell.
type layout struct {
	rankStates, posts, channels, stages, blocks, end int
	// half is the size of each of a stage's two halves.
	half int
}

func layoutFor(ranks int) layout {
	l := layout{rankStates: linePair, half: max(minHalf, ipc.RoundUp(ranks*cacheLine, pageSize))}
	l.posts = ipc.RoundUp(l.rankStates+ranks*int(unsafe.Sizeof(rankState{})), pageSize)
	l.channels = l.posts + postCount*ranks*int(unsafe.Sizeof(post{}))
	l.stages = ipc.RoundUp(l.channels+ranks*ranks*channelSizeFor(ranks), pageSize)
	l.blocks = l.stages + ranks*stageCount*2*l.half
	l.end = l.blocks + ranks*blockCount*blockSize
	return l
}

// SegmentSize returns the bytes of address space that so many ranks share. Few are ever touched.
func SegmentSize(ranks int) int { return layoutFor(ranks).end }

// Group is one rank's view of the ranks on its node. Its methods may be called concurrently.
type Group struct {
	peers       *liveness.Group
	ranks       []int // by index
	me, size    int
	heap        *ipc.Heap
	patience    ipc.Patience
	eagerChecks int // 0 where spinning does not pay

	bell       *ipc.Doorbell
	rankStates []rankState
	posts      []post // by number, then index, so that one collective touches few pages
	channels   []byte // by receiver, then sender
	stages     []byte
	blocks     []byte
	half       int
	cell       int // each rank's part of a half

	slotSize  int
	noteLimit int // the most bytes that travel in a note

	token   uint64 // see lender
	helpers helpers

	ports      []port // by index
	blockMu    briefLock
	freeBlocks uint32
}

// Config describes a group.
type Config struct {
	Peers *liveness.Group
	// Ranks lists the communicator's ranks on this node in order, and Index is the caller's place in it.
	Ranks []int
	Index int
	// Segment holds SegmentSize zeroed bytes that those ranks share.
	Segment  []byte
	Heap     *ipc.Heap
	Patience ipc.Patience
	// Cores is each rank's share of the node's CPUs.
	Cores int
}

// New returns the caller's view of a group. It does not wait for the others.
func New(c Config) *Group {
	size := len(c.Ranks)
	l := layoutFor(size)
	g := &Group{
		peers: c.Peers, ranks: c.Ranks, me: c.Index, size: size, heap: c.Heap, patience: c.Patience,
		eagerChecks: min(c.Patience.Spins, eagerChecks),
		bell:        ipc.DoorbellAt(c.Segment),
		rankStates:  array[rankState](c.Segment[l.rankStates:], size),
		posts:       array[post](c.Segment[l.posts:], postCount*size),
		channels:    c.Segment[l.channels:l.stages],
		slotSize:    slotSizeFor(size), noteLimit: noteLimitFor(size),
		stages: c.Segment[l.stages:l.blocks],
		blocks: c.Segment[l.blocks:l.end],
		half:   l.half,
		cell:   l.half / size &^ (cacheLine - 1),
		ports:  make([]port, size), freeBlocks: 1<<blockCount - 1,
	}
	g.startLending()
	g.offerLanes(c.Cores)
	return g
}

// Wake makes this rank's waits look at Config.Peers again.
func (g *Group) Wake() {
	g.bell.Ring()
	g.rankStates[g.me].bell.Ring()
}

// wait returns true when ready does, or false once cancel is closed.
func (g *Group) wait(bell *ipc.Doorbell, cancel <-chan struct{}, ready func() bool) bool {
	if liveness.Linger(g.patience, ready) {
		return true
	}
	var timeout time.Duration
	if cancel != nil {
		timeout = liveness.CancelPoll
	}
	for !bell.Wait(ipc.Patience{}, timeout, ready) {
		if liveness.Closed(cancel) {
			return false
		}
	}
	return true
}

// Buffer is host memory that a rank passes to an operation.
type Buffer struct {
	Data []byte
	// place is 1 plus the address in the heap, or 0 for private memory.
	place uint64
}

// BufferOf converts a buffer in host memory.
func BufferOf(b *backend.Buffer) Buffer {
	if b.Space == backend.SharedMemory && b.Size > 0 {
		return Buffer{Data: b.Host[:b.Size], place: b.Addr + 1}
	}
	return Buffer{Data: b.Host[:b.Size]}
}

// Span is a range of bytes in a buffer.
type Span struct{ Offset, Size int }

// Part returns at most size bytes of s, from offset within it.
func (s Span) Part(offset, size int) Span {
	offset = min(offset, s.Size)
	return Span{s.Offset + offset, min(size, s.Size-offset)}
}

// Of returns the span's bytes in data. An empty span may lie anywhere.
func (s Span) Of(data []byte) []byte {
	if s.Size == 0 {
		return nil
	}
	return data[s.Offset : s.Offset+s.Size]
}

// Slice returns a span of b.
func (b Buffer) Slice(s Span) Buffer {
	if b.place == 0 || s.Size == 0 {
		return Buffer{Data: s.Of(b.Data)}
	}
	return Buffer{Data: s.Of(b.Data), place: b.place + uint64(s.Offset)}
}

func (b Buffer) span() Span   { return Span{0, len(b.Data)} }
func (b Buffer) shared() bool { return b.place != 0 }

// Longest returns the size of the largest span.
func Longest(spans []Span) (size int) {
	for _, s := range spans {
		size = max(size, s.Size)
	}
	return size
}

// Copy is the built-in copy, except that it does nothing when dst is src.
func Copy(dst, src []byte) {
	if !same(dst, src) {
		move(dst, src)
	}
}

func same(a, b []byte) bool { return unsafe.SliceData(a) == unsafe.SliceData(b) }

func array[T any](memory []byte, n int) []T { return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), n) }
