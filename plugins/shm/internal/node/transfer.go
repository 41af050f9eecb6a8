package node

// A send starts with an offer. A small send is complete with that. Otherwise:
//
//	source in the heap       the receiver copies it, and answers taken
//	destination in the heap  the receiver answers ready; the sender copies, and says written
//	both private             the receiver answers ready; the sender fills blocks while the receiver empties them

import (
	"encoding/binary"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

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
	moved  int
	// owes says that owed waits for room in the channel.
	owes bool
	owed note
}

func (t *transfer) owns(n note) bool { return n.seq == t.seq && (n.kind >= ready) == t.send }

// Add puts a transfer with the rank at index peer into the next Transfer.
func (c *Call) Add(t *backend.Transfer, peer int) {
	c.transfers = append(c.transfers, transfer{send: t.Send, typ: t.Type, peer: peer, seq: t.Seq, buffer: BufferOf(&t.Buffer)})
}

// Transfer runs the added sends and receives together.
func (c *Call) Transfer(cancel <-chan struct{}) (err error) {
	all := c.transfers
	for err == nil && len(c.transfers) > 0 {
		if !c.wait(&c.desks[c.me].bell, cancel, func() (moved bool) {
			moved, err = c.advanceAll()
			return moved || err != nil
		}) {
			err = c.peers.Cancelled(c.transferPeers())
		}
	}
	if err != nil {
		c.desks[c.me].withdrawn.Store(true)
	}
	clear(all)
	c.transfers = all[:0]
	return err
}

func (c *Call) transferPeers() (ranks []int) {
	for _, t := range c.transfers {
		ranks = append(ranks, c.ranks[t.peer])
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// advanceAll does what can be done without waiting, and drops the transfers that are complete.
func (c *Call) advanceAll() (anyMoved bool, err error) {
	pending := 0
	for i := range c.transfers {
		t := &c.transfers[i]
		var left error
		if c.peers.AnyLeft() {
			left = c.peers.Left(c.ranks[t.peer])
		}
		if left != nil && t.send && t.state == unstarted {
			return false, left
		}
		moved, err := c.advance(t)
		if err != nil {
			return false, err
		}
		if !moved && left != nil {
			return false, left
		}
		anyMoved = anyMoved || moved
		if t.state != finished || t.owes {
			if pending != i {
				c.transfers[pending] = *t
			}
			pending++
		}
	}
	if c.transfers = c.transfers[:pending]; pending > 0 {
		err = c.peers.Failed()
	}
	return anyMoved, err
}

func (c *Call) advance(t *transfer) (moved bool, err error) {
	switch {
	case t.owes:
		if !c.tell(t, t.owed) {
			// The peer may likewise be waiting for room.
			c.pull(&transfer{peer: t.peer, seq: ^uint64(0)}, &c.incoming)
		}
		return !t.owes, nil
	case t.send && t.state == unstarted:
		c.offer(t)
		return true, nil
	case t.send && t.state == streaming:
		return c.sendChunk(t), nil
	case !c.pull(t, &c.incoming):
		return false, nil
	case t.send:
		return true, c.onAnswer(t, &c.incoming)
	}
	return true, c.onData(t, &c.incoming)
}

// tell sends a note about t, or leaves it owed.
func (c *Call) tell(t *transfer, n note) bool {
	n.typ, n.seq, n.size = t.typ, t.seq, uint64(len(t.buffer.Data))
	var place [8]byte
	data := binary.NativeEndian.AppendUint64(place[:0], t.buffer.place)
	if n.block == noBlock && n.length > 0 {
		data = t.buffer.Data
	}
	t.owed, t.owes = n, !c.push(t.peer, n, data)
	return !t.owes
}

func (c *Call) offer(t *transfer) {
	n := note{kind: offer, block: noBlock}
	if data := t.buffer.Data; len(data) <= noteLimit {
		t.moved = len(data)
	} else if !t.buffer.shared() {
		if n.block = c.takeBlock(earlyBlocks); n.block != noBlock {
			t.moved = copy(c.block(c.me, n.block), data)
		}
	}
	n.length = uint32(t.moved)
	t.continueAs(offered)
	c.tell(t, n)
}

func (c *Call) sendChunk(t *transfer) bool {
	block := c.takeBlock(laterBlocks)
	if block == noBlock {
		return false
	}
	length := copy(c.block(c.me, block), t.buffer.Data[t.moved:])
	t.moved += length
	t.continueAs(streaming)
	c.tell(t, note{kind: chunk, block: block, length: uint32(length)})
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
	return binary.NativeEndian.Uint64(e.data[:])
}

func (c *Call) onAnswer(t *transfer, e *envelope) error {
	switch {
	case e.kind == taken:
		t.state = finished
	case e.place() == 0:
		t.state = streaming
	default:
		dst, err := c.heap.Bytes(e.place()-1, len(t.buffer.Data))
		if err != nil {
			return err
		}
		copy(dst[t.moved:], t.buffer.Data[t.moved:])
		t.state = finished
		c.tell(t, note{kind: written, block: noBlock})
	}
	return nil
}

func (c *Call) onData(t *transfer, e *envelope) error {
	dst := t.buffer.Data
	switch {
	case e.kind == written:
		t.moved = len(dst)
	case e.typ != t.typ || e.size != uint64(len(dst)):
		return c.peers.Mismatch(c.ranks[t.peer], e.typ, int(e.size), t.typ, len(dst))
	case e.kind == offer && e.place() != 0:
		src, err := c.heap.Bytes(e.place()-1, len(dst))
		if err != nil {
			return err
		}
		copy(dst, src)
		// If the sender has given up, its abort ends this transfer.
		if !c.desks[t.peer].withdrawn.Load() {
			t.state = finished
			c.tell(t, note{kind: taken, block: noBlock})
		}
		return nil
	case e.kind == offer && int(e.length) < len(dst):
		c.tell(t, note{kind: ready, block: noBlock})
	}
	if e.block == noBlock {
		t.moved += copy(dst[t.moved:], e.data[:e.length])
	} else {
		t.moved += copy(dst[t.moved:], c.block(t.peer, e.block)[:e.length])
		c.returnBlock(t.peer, e.block)
	}
	t.continueAs(streaming)
	return nil
}
