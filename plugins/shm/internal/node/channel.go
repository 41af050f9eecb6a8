package node

import (
	"math/bits"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/release"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	channelLength = 16
	noteLimit     = linePair - 32

	// A block carries part of a send from a private buffer. Sends that nobody is
	// receiving yet may hold only the early blocks, so they hold up no other.
	blockCount  = 16
	blockSize   = 32 << 10
	earlyBlocks = 0x00ff
	laterBlocks = 0xff00
	noBlock     = -1
)

type noteKind uint8

// The first three go from a transfer's sender to its receiver.
const (
	// offer gives the type and size, and the source's place or its first bytes.
	offer noteKind = iota
	// chunk carries the next bytes.
	chunk
	// written says that the rest is in the receiver's buffer.
	written
	// ready asks for the rest, and gives the destination's place.
	ready
	// taken says that the source has been read.
	taken
)

// note is one message about a transfer.
type note struct {
	kind noteKind
	typ  backend.Type
	// length bytes of data are in the sender's block, or with noBlock beside the note.
	block  int8
	length uint32
	seq    uint64
	size   uint64
}

// envelope is a note and what comes with it.
type envelope struct {
	note
	// data holds the bytes, or if there are none a Buffer's place.
	data [noteLimit]byte
}

// channel is a queue of notes in shared memory, from one rank to another. Unlike
// ipc.Ring it keeps the flag in the note's cache line, which halves the latency.
type channel struct {
	slots [channelLength]struct {
		stamp atomic.Uint64 // the number of notes up to and including this one
		envelope
	}
	read atomic.Uint64
	_    [linePair - 8]byte
}

// port is a rank's private end of its two channels with one peer.
type port struct {
	mu             briefLock
	sent, seenRead uint64
	received       uint64
	// Notes that were read on the way to another transfer's wait here.
	offers map[uint64]envelope
	others []envelope
}

// briefLock is a mutex for sections that never block. It takes one locked instruction where sync.Mutex takes two.
type briefLock struct{ held atomic.Uint64 }

func (l *briefLock) Lock() {
	for !l.held.CompareAndSwap(0, 1) {
		runtime.Gosched()
	}
}

func (l *briefLock) Unlock() { release.Store(&l.held, 0) }

// push queues a note and data for a peer, unless the channel is full.
func (g *Group) push(peer int, n *note, data []byte) bool {
	p, ch := &g.ports[peer], &g.channels[peer*g.size+g.me]
	p.mu.Lock()
	if p.sent-p.seenRead == channelLength {
		if p.seenRead = ch.read.Load(); p.sent-p.seenRead == channelLength {
			p.mu.Unlock()
			return false
		}
	}
	slot := &ch.slots[p.sent%channelLength]
	p.sent++
	copy(slot.data[:], data)
	// Copying the struct would stall on the narrow stores that have just built it.
	slot.kind, slot.typ, slot.block, slot.length, slot.seq, slot.size = n.kind, n.typ, n.block, n.length, n.seq, n.size
	slot.stamp.Store(p.sent)
	p.mu.Unlock()
	g.desks[peer].bell.Ring()
	return true
}

// pull takes the next note for t, if there is one, and sets other transfers' notes aside.
// It looks at an empty channel that many more times.
func (g *Group) pull(t *transfer, into *envelope, checks int) (found bool) {
	p, ch := &g.ports[t.peer], &g.channels[g.me*g.size+t.peer]
	p.mu.Lock()
	before := p.received
	for found = p.takeAside(t, into); !found; {
		slot := &ch.slots[p.received%channelLength]
		if slot.stamp.Load() != p.received+1 {
			if checks--; checks < 0 {
				break
			}
			continue
		}
		p.received++
		if found = t.owns(&slot.note); found {
			into.note = slot.note
			copy(into.data[:], slot.data[:slot.dataSize()])
		} else {
			p.setAside(slot.envelope)
		}
	}
	// The sender has room as long as it hears of every half of the channel.
	advanced := p.received/(channelLength/2) != before/(channelLength/2)
	if advanced {
		ch.read.Store(p.received)
	}
	p.mu.Unlock()
	if advanced {
		g.desks[t.peer].bell.Ring()
	}
	return found
}

// dataSize returns how much of an envelope's data matters.
func (n *note) dataSize() int {
	if n.block == noBlock && n.length > 0 {
		return int(n.length)
	}
	return 8
}

func (p *port) setAside(e envelope) {
	if e.kind != offer {
		p.others = append(p.others, e)
		return
	}
	if p.offers == nil {
		p.offers = map[uint64]envelope{}
	}
	p.offers[e.seq] = e
}

func (p *port) takeAside(t *transfer, into *envelope) (found bool) {
	if len(p.offers) > 0 && !t.send {
		if *into, found = p.offers[t.seq]; found {
			delete(p.offers, t.seq)
			return true
		}
	}
	for i := range p.others {
		if t.owns(&p.others[i].note) {
			*into = p.others[i]
			p.others = slices.Delete(p.others, i, i+1)
			return true
		}
	}
	return false
}

// takeBlock returns one of this rank's blocks from a set, or noBlock.
func (g *Group) takeBlock(set uint32) int8 {
	g.blockMu.Lock()
	defer g.blockMu.Unlock()
	if returned := &g.desks[g.me].returned; g.freeBlocks&set == 0 && returned.Load() != 0 {
		g.freeBlocks |= returned.Swap(0)
	}
	if g.freeBlocks&set == 0 {
		return noBlock
	}
	number := bits.TrailingZeros32(g.freeBlocks & set)
	g.freeBlocks &^= 1 << number
	return int8(number)
}

func (g *Group) returnBlock(owner int, number int8) {
	g.desks[owner].returned.Or(1 << number)
	g.desks[owner].bell.Ring()
}

func (g *Group) block(owner int, number int8) []byte {
	return g.blocks[(owner*blockCount+int(number))*blockSize:][:blockSize]
}
