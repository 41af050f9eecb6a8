package intranode

import (
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	channelLength = 16
	// Up to roomyRanks on a node, a note carries InlineLimit bytes. The channels
	// grow with the square of the ranks, so beyond that it carries what fits in a pair of lines.
	roomyRanks = 16
)

type noteKind uint8

// Those from ready to help go from a transfer's receiver to its sender, and the rest the other way.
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
	// help asks for the second half of a lent source, and gives the destination's address.
	help
	// helped says that the second half is there, and unhelped that the receiver must fetch that too.
	helped
	unhelped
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
	data []byte
}

// A channel is a queue of notes in shared memory, from one rank to another: a
// count of those read, then channelLength slots. Unlike ipc.Ring it keeps the
// flag in the note's cache line, which halves the latency.
type channel []byte

// slot is followed by its body, which holds an envelope's data.
type slot struct {
	stamp atomic.Uint64 // the number of notes up to and including this one
	note
}

func slotSizeFor(ranks int) int {
	if ranks > roomyRanks {
		return linePair
	}
	return ipc.RoundUp(cacheLine+InlineLimit, linePair)
}

func noteLimitFor(ranks int) int { return min(slotSizeFor(ranks)-headerSize, InlineLimit) }

func channelSizeFor(ranks int) int { return linePair + channelLength*slotSizeFor(ranks) }

func (g *Group) channel(receiver, sender int) channel {
	size := channelSizeFor(g.size)
	return g.channels[(receiver*g.size+sender)*size:][:size]
}

func (ch channel) read() *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&ch[0])) }

// writing is 1 while the sender is writing to the receiver's private memory.
func (ch channel) writing() *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&ch[cacheLine])) }

// slot returns the place of the note with that number, from 0, and the slot's body.
func (g *Group) slot(ch channel, number uint64) (*slot, []byte) {
	memory := ch[linePair+int(number%channelLength)*g.slotSize:][:g.slotSize]
	return (*slot)(unsafe.Pointer(&memory[0])), memory[headerSize:]
}

// port is a rank's private end of its two channels with one peer.
type port struct {
	mu             briefLock
	sent, seenRead uint64
	received       uint64
	// Notes that were read on the way to another transfer's wait here.
	offers map[uint64]envelope
	others []envelope
	// spare holds the data of those that have been taken, for reuse.
	spare [][]byte
	// reached says that the peer's token has been read.
	reached atomic.Bool
}

// briefLock is a mutex for sections that never block. It takes one locked instruction where sync.Mutex takes two.
type briefLock struct{ held atomic.Uint64 }

func (l *briefLock) Lock() {
	for !l.held.CompareAndSwap(0, 1) {
		runtime.Gosched()
	}
}

func (l *briefLock) Unlock() { l.held.Store(0) }

// push queues a note and data for a peer, unless the channel is full.
func (g *Group) push(peer int, n *note, data []byte) bool {
	p, ch := &g.ports[peer], g.channel(peer, g.me)
	p.mu.Lock()
	if p.sent-p.seenRead == channelLength {
		if p.seenRead = ch.read().Load(); p.sent-p.seenRead == channelLength {
			p.mu.Unlock()
			return false
		}
	}
	slot, body := g.slot(ch, p.sent)
	p.sent++
	fill(body, data)
	// Copying the struct would stall on the narrow stores that have just built it.
	slot.kind, slot.typ, slot.block, slot.length, slot.seq, slot.size = n.kind, n.typ, n.block, n.length, n.seq, n.size
	slot.stamp.Store(p.sent)
	// The next note is likely to be as long. The reader keeps the lines that it polls.
	if polled, length := polledLines*cacheLine, extent(len(data)); length > polled {
		next, _ := g.slot(ch, p.sent)
		claim(unsafe.Add(unsafe.Pointer(next), polled), length-polled)
	}
	p.mu.Unlock()
	g.rankStates[peer].bell.Ring()
	return true
}

// pull takes the next note for t, if there is one, and sets other transfers' notes aside.
// It looks at an empty channel that many more times.
func (g *Group) pull(t *transfer, into *envelope, checks int) (found bool) {
	p, ch := &g.ports[t.peer], g.channel(g.me, t.peer)
	p.mu.Lock()
	before := p.received
	for found = p.takeAside(t, into); !found; p.received++ {
		slot, body := g.slot(ch, p.received)
		if !arrives(&slot.stamp, p.received+1, 0, checks) {
			break
		}
		data := body[dataOffset(slot.dataSize()):][:slot.dataSize()]
		if found = t.owns(&slot.note); found {
			into.note, into.data = slot.note, append(into.data[:0], data...)
		} else {
			p.setAside(slot.note, data)
		}
	}
	g.finishPull(t.peer, ch, before)
	return found
}

// finishPull unlocks a port that had received that many notes before.
func (g *Group) finishPull(peer int, ch channel, before uint64) {
	p := &g.ports[peer]
	// The sender has room as long as it hears of every half of the channel.
	advanced := p.received/(channelLength/2) != before/(channelLength/2)
	if advanced {
		ch.read().Store(p.received)
	}
	p.mu.Unlock()
	if advanced {
		g.rankStates[peer].bell.Ring()
	}
}

// SendNote completes a send that fits in a note, if the channel has room.
func (g *Group) SendNote(peer int, seq uint64, t backend.Type, data []byte) bool {
	size := len(data)
	return size > 0 && size <= g.noteLimit &&
		g.push(peer, &note{kind: offer, typ: t, block: noBlock, length: uint32(size), seq: seq, size: uint64(size)},
			data)
}

// ReceiveNote completes a receive if the whole of its send is the next note, and comes soon.
func (g *Group) ReceiveNote(peer int, seq uint64, t backend.Type, data []byte) (received bool) {
	size := len(data)
	if size == 0 || size > g.noteLimit {
		return false
	}
	p, ch := &g.ports[peer], g.channel(g.me, peer)
	p.mu.Lock()
	before := p.received
	slot, body := g.slot(ch, before)
	if len(p.offers) == 0 && arrives(&slot.stamp, before+1, size, g.eagerChecks) {
		// A send of this size is whole in its offer.
		if received = slot.kind == offer && slot.seq == seq && slot.typ == t && slot.size == uint64(size); received {
			copy(data, body[dataOffset(size):])
			p.received++
		}
	}
	g.finishPull(peer, ch, before)
	return received
}

// dataSize returns how much of an envelope's data matters.
func (n *note) dataSize() int {
	if n.block == noBlock && n.length > 0 {
		return int(n.length)
	}
	return 8
}

func (p *port) setAside(n note, data []byte) {
	e := envelope{note: n}
	if last := len(p.spare) - 1; last >= 0 {
		e.data, p.spare = p.spare[last][:0], p.spare[:last]
	}
	e.data = append(e.data, data...)
	if e.kind != offer {
		p.others = append(p.others, e)
		return
	}
	if p.offers == nil {
		p.offers = map[uint64]envelope{}
	}
	p.offers[e.seq] = e
}

func (p *port) takeAside(t *transfer, into *envelope) bool {
	if len(p.offers) > 0 && !t.send {
		if e, found := p.offers[t.seq]; found {
			p.handOver(into, e)
			delete(p.offers, t.seq)
			return true
		}
	}
	for i := range p.others {
		if t.owns(&p.others[i].note) {
			p.handOver(into, p.others[i])
			p.others = slices.Delete(p.others, i, i+1)
			return true
		}
	}
	return false
}

func (p *port) handOver(into *envelope, e envelope) {
	if into.data != nil && len(p.spare) < channelLength {
		p.spare = append(p.spare, into.data)
	}
	*into = e
}
