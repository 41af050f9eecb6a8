package sdma

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/ipc"
)

// place is a stream, within one graph capture or outside any. Work in one place runs in order.
type place struct {
	stream  cudahip.Stream
	capture uint64
}

const (
	// depth is the number of slots of a link.
	depth = 4
	// smallSlot is the size of a slot in lanes for short exchanges.
	smallSlot = 64 << 10
	// wordsPerLine spaces the members' counters a cache line apart.
	wordsPerLine = 16
)

// lane carries a team's exchanges, one at a time on each member. It is pinned
// shared host memory: a counter for each member, a flag for each slot of each
// link, and on the staged route each sender's slots. An exchange leaves its
// flags as it found them, so a graph can repeat it with the same values.
type lane struct {
	team  *team
	large bool
	// chunk is the most bytes in one copy, and slot the size of a slot that serves one peer.
	chunk, slot int

	memory []byte
	unmap  func()
	words  []atomic.Uint32
	// wordsAddr is the device's address of words.
	wordsAddr uint64
	// transit holds the peer route's slots for sending and for receiving, once they are needed.
	transit map[bool]*block

	// last is where this rank's latest exchange was submitted. A graph keeps its lanes to itself.
	last place
	// taken counts the exchanges outside graphs. A member's counter says how many
	// it has finished, and is one more than that while a graph is in the lane.
	taken atomic.Uint32
	// left was recorded on leftOn, after the latest exchange.
	left   cudahip.Event
	leftOn cudahip.Stream
	used   bool
}

func openLane(t *team, large bool, at place) (*lane, error) {
	s, n := t.comm.s, len(t.members)
	l := &lane{team: t, large: large, chunk: s.settings.Chunk, last: at, transit: map[bool]*block{}}
	if t.comm.route == routePeer {
		l.chunk *= 4 // the copies are faster, and the flags are not
	}
	l.slot = roundDown(min(l.chunk, 4*l.chunk/(n-1)), 256)
	if !large {
		l.slot = min(l.slot, smallSlot)
	}
	wordBytes := ipc.RoundUp(4*(n*wordsPerLine+n*n*2*depth), os.Getpagesize())
	size := wordBytes
	if t.comm.route == routeStaged {
		size = ipc.RoundUp(size+t.senders*l.slotBytes(), os.Getpagesize())
	}
	var err error
	name := fmt.Sprintf("%s/lane%d", t.name, len(t.lanes))
	if l.memory, l.unmap, err = mapRecords[byte](s.ctx, s.config.Host, name, size); err != nil {
		return nil, err
	}
	l.words = asRecords[atomic.Uint32](l.memory[:wordBytes])
	if l.wordsAddr, err = s.Device.Register(l.memory); err != nil {
		l.unmap()
		return nil, err
	}
	if l.left, err = s.Device.NewEvent(); err != nil {
		err = errors.Join(err, s.Device.Unregister(l.memory))
		l.unmap()
		return nil, err
	}
	s.lanes.add(l)
	return l, nil
}

// slotBytes is the size of one member's slots for all its peers.
func (l *lane) slotBytes() int { return (len(l.team.members) - 1) * depth * l.slot }

// slotOffset locates, among owner's slots, those for visitor.
func (l *lane) slotOffset(owner, visitor int) int {
	return indexAmongPeers(visitor, owner) * depth * l.slot
}

// indexAmongPeers numbers the ranks other than self.
func indexAmongPeers(rank, self int) int {
	if rank > self {
		return rank - 1
	}
	return rank
}

// stagedSlots returns the address of a sender's slots in host memory.
func (l *lane) stagedSlots(sender int) uint64 {
	return cudahip.HostAddress(l.memory[4*len(l.words)+sender*l.slotBytes():])
}

// transitSlots returns this rank's slots in device memory.
func (l *lane) transitSlots(send bool) (b *block, err error) {
	if b = l.transit[send]; b == nil {
		if b, err = l.team.comm.s.memory.alloc(max(l.slotBytes(), leastShared)); err == nil {
			l.transit[send] = b
		}
	}
	return b, err
}

func (l *lane) flagIndex(owner, visitor int, ownerSends bool) int {
	n := len(l.team.members)
	link := (owner*n + visitor) * 2
	if ownerSends {
		link++
	}
	return n*wordsPerLine + link*depth
}

// flags returns the device's address of a link's flags.
func (l *lane) flags(owner, visitor int, ownerSends bool) uint64 {
	return l.wordsAddr + 4*uint64(l.flagIndex(owner, visitor, ownerSends))
}

// releaseFlags lets every wait of this rank through.
func (l *lane) releaseFlags() {
	for peer := range l.team.members {
		for _, first := range []int{l.flagIndex(l.team.rank, peer, false), l.flagIndex(peer, l.team.rank, false)} {
			for i := range 2 * depth {
				l.words[first+i].Store(lent | returned)
			}
		}
	}
}

func (l *lane) busy(member int) bool { return l.words[member*wordsPerLine].Load() != l.taken.Load() }

// pending reports whether this rank has unfinished work in the lane.
func (l *lane) pending() bool { return l.busy(l.team.rank) }

// vacant reports whether any stream can take the lane without waiting for another.
func (l *lane) vacant() bool {
	for member := range l.team.members {
		if l.busy(member) {
			return false
		}
	}
	return l.last.capture == 0
}

// enter starts an exchange on q, after this rank's previous one in the lane.
func (l *lane) enter(q *queue) {
	if l.used && l.leftOn != q.stream {
		q.waitEvent(l.left)
	}
	if l.last.capture == 0 {
		l.taken.Add(1)
	} else {
		q.store(l.counter(), 1)
	}
}

func (l *lane) leave(q *queue) {
	q.store(l.counter(), l.taken.Load())
	q.record(l.left)
	l.leftOn, l.used = q.stream, true
}

func (l *lane) counter() uint64 { return l.wordsAddr + 4*wordsPerLine*uint64(l.team.rank) }

// close waits for the whole device.
func (l *lane) close() error {
	s := l.team.comm.s
	err := errors.Join(s.Device.Unregister(l.memory), s.Device.DestroyEvent(l.left))
	s.lanes.remove(l)
	l.unmap()
	for _, b := range l.transit {
		s.memory.free(b)
	}
	return err
}
