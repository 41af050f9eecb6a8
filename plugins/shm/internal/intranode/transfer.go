package intranode

// A send starts with an offer. A small send is complete with that. Otherwise:
//
//	source in the heap       the receiver copies it, and answers taken
//	destination in the heap  the receiver answers ready; the sender copies, and says written
//	both private             the receiver answers help, and each has the kernel copy a half; the receiver says taken
//	if the kernel refuses    the receiver answers ready; the sender fills blocks while the receiver empties them

import (
	"encoding/binary"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// lent marks a place as an address in a rank's private memory.
const lent = 1 << 63

type progress uint8

const (
	unstarted progress = iota
	offered            // the send waits for an answer
	streaming
	finished // but for a note that is owed
)

type transfer struct {
	send   bool
	typ    backend.Type
	state  progress
	peer   int
	seq    uint64
	buffer Buffer
	// place is what notes give: the buffer's, or its address if it is lent.
	place uint64
	// source is the address of a lent source, for as long as the receiver has read all that it has tried to.
	source uint64
	moved  int
	// owes says that owed waits for room in the channel.
	owes bool
	owed note
}

func (t *transfer) owns(n *note) bool {
	return n.seq == t.seq && (n.kind >= ready && n.kind <= help) == t.send
}

// Batch is a set of sends and receives that run together. It can be used again after Run.
type Batch struct {
	*Group
	transfers []transfer
	incoming  envelope
}

// Add adds a transfer with the rank at index peer.
func (b *Batch) Add(t *backend.Transfer, peer int) {
	b.transfers = append(b.transfers, transfer{})
	added := &b.transfers[len(b.transfers)-1]
	added.send, added.typ, added.peer, added.seq, added.buffer = t.Send, t.Type, peer, t.Seq, BufferOf(&t.Buffer)
	added.place = added.buffer.place
}

// Run completes what was added.
func (b *Batch) Run(cancel <-chan struct{}) (err error) {
	all := b.transfers
	for err == nil && len(b.transfers) > 0 {
		var moved bool
		if moved, err = b.advanceAll(b.eagerChecks >> (len(b.transfers) - 1)); moved || err != nil {
			continue
		}
		if !b.wait(&b.rankStates[b.me].bell, cancel, func() (moved bool) {
			moved, err = b.advanceAll(0)
			return moved || err != nil
		}) {
			err = b.peers.Cancelled(b.transferPeers())
		}
	}
	if err != nil {
		b.withdraw()
	}
	for i := range all {
		all[i].buffer.Data = nil
	}
	b.transfers = all[:0]
	return err
}

func (b *Batch) transferPeers() (ranks []int) {
	for _, t := range b.transfers {
		ranks = append(ranks, b.ranks[t.peer])
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// advanceAll does what can be done without waiting, and drops the transfers that are complete.
func (b *Batch) advanceAll(checks int) (anyMoved bool, err error) {
	pending := 0
	for i := range b.transfers {
		t := &b.transfers[i]
		var left error
		if b.peers.AnyLeft() {
			left = b.peers.Left(b.ranks[t.peer])
		}
		if left != nil && t.send && t.state == unstarted {
			return false, left
		}
		moved, err := b.advance(t, checks)
		if err != nil {
			return false, err
		}
		if !moved && left != nil {
			return false, left
		}
		anyMoved = anyMoved || moved
		if t.state != finished || t.owes {
			if pending != i {
				b.transfers[pending] = *t
			}
			pending++
		}
	}
	if b.transfers = b.transfers[:pending]; pending > 0 {
		err = b.peers.Failed()
	}
	return anyMoved, err
}

func (b *Batch) advance(t *transfer, checks int) (moved bool, err error) {
	switch {
	case t.owes:
		if !b.tell(t, t.owed) {
			// The peer may likewise be waiting for room.
			b.pull(&transfer{peer: t.peer, seq: ^uint64(0)}, &b.incoming, 0)
		}
		return !t.owes, nil
	case t.send && t.state == unstarted:
		b.offer(t)
		return true, nil
	case t.send && t.state == streaming:
		return b.sendChunk(t), nil
	case !b.pull(t, &b.incoming, checks):
		return false, nil
	case t.send:
		return true, b.onAnswer(t, &b.incoming)
	}
	return true, b.onData(t, &b.incoming)
}

// tell sends a note about t, or leaves it owed.
func (b *Batch) tell(t *transfer, n note) bool {
	n.typ, n.seq, n.size = t.typ, t.seq, uint64(len(t.buffer.Data))
	var place [8]byte
	data := binary.NativeEndian.AppendUint64(place[:0], t.place)
	if n.block == noBlock && n.length > 0 {
		data = t.buffer.Data
	}
	if t.owes = !b.push(t.peer, &n, data); t.owes {
		t.owed = n
	}
	return !t.owes
}

func (b *Batch) offer(t *transfer) {
	n := note{kind: offer, block: noBlock}
	if data := t.buffer.Data; len(data) <= b.noteLimit {
		t.moved = len(data)
	} else if b.lends(t.buffer, len(data), t.peer) {
		t.place = lent | addressOf(&data[0])
	} else if !t.buffer.shared() {
		if n.block = b.takeBlock(earlyBlocks); n.block != noBlock {
			t.moved = move(b.block(b.me, n.block), data)
		}
	}
	n.length = uint32(t.moved)
	t.continueAs(offered)
	b.tell(t, n)
	if n.block != noBlock && t.state == finished {
		b.claimNextBlock(t.moved)
	}
}

func (b *Batch) sendChunk(t *transfer) bool {
	block := b.takeBlock(laterBlocks)
	if block == noBlock {
		return false
	}
	length := move(b.block(b.me, block), t.buffer.Data[t.moved:])
	t.moved += length
	t.continueAs(streaming)
	b.tell(t, note{kind: chunk, block: block, length: uint32(length)})
	return true
}

// continueAs sets the state, which is finished if no bytes remain.
func (t *transfer) continueAs(state progress) {
	if t.state = state; t.moved == len(t.buffer.Data) {
		t.state = finished
	}
}

func (e *envelope) place() uint64 {
	if e.length > 0 {
		return 0
	}
	return binary.NativeEndian.Uint64(e.data)
}

func (b *Batch) onAnswer(t *transfer, e *envelope) error {
	switch {
	case e.kind == taken:
		t.state = finished
	case e.kind == help:
		answer, half := note{kind: unhelped, block: noBlock}, helpedFrom(len(t.buffer.Data))
		if b.deliver(t.buffer.Data[half:], t.peer, e.place()&^lent+uint64(half)) {
			answer.kind = helped
		}
		b.tell(t, answer)
	case e.place() == 0:
		t.state = streaming
	default:
		dst, err := b.heap.Bytes(e.place()-1, len(t.buffer.Data))
		if err != nil {
			return err
		}
		move(dst[t.moved:], t.buffer.Data[t.moved:])
		t.state = finished
		b.tell(t, note{kind: written, block: noBlock})
	}
	return nil
}

func (b *Batch) onData(t *transfer, e *envelope) error {
	dst := t.buffer.Data
	switch {
	case e.kind == written:
		t.moved = len(dst)
	case e.typ != t.typ || e.size != uint64(len(dst)):
		return b.peers.Mismatch(b.ranks[t.peer], e.typ, int(e.size), t.typ, len(dst))
	case e.kind == helped || e.kind == unhelped:
		half := helpedFrom(len(dst))
		if t.source != 0 && (e.kind == helped || b.borrow(dst[half:], t.peer, t.source+uint64(half))) {
			b.confirmTaken(t)
		} else {
			t.place = 0
			b.tell(t, note{kind: ready, block: noBlock})
		}
		return nil
	case e.kind == offer && e.place()&lent != 0 && !t.buffer.shared():
		t.place, t.source = lent|addressOf(&dst[0]), e.place()&^lent
		b.tell(t, note{kind: help, block: noBlock})
		if !b.borrow(dst[:helpedFrom(len(dst))], t.peer, t.source) {
			t.source = 0
		}
	case e.kind == offer && e.place() != 0 && e.place()&lent == 0:
		src, err := b.heap.Bytes(e.place()-1, len(dst))
		if err != nil {
			return err
		}
		move(dst, src)
		b.confirmTaken(t)
		return nil
	case e.kind == offer && int(e.length) < len(dst):
		b.tell(t, note{kind: ready, block: noBlock})
	}
	if e.block == noBlock {
		t.moved += copy(dst[t.moved:], e.data[:e.length])
	} else {
		t.moved += move(dst[t.moved:], b.block(t.peer, e.block)[:e.length])
		b.returnBlock(t.peer, e.block)
	}
	t.continueAs(streaming)
	return nil
}

// confirmTaken ends a receive that has read the source. If the sender has given up, its abort ends it instead.
func (b *Batch) confirmTaken(t *transfer) {
	if !b.rankStates[t.peer].withdrawn.Load() {
		t.state = finished
		b.tell(t, note{kind: taken, block: noBlock})
	}
}
