package sdma

// A ledger is where the hosts of a team agree on each exchange without waiting
// for each other: whoever enqueues first decides, and the others read the decision.

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// ledgerLength is the number of exchanges by which one host can be ahead of another.
const ledgerLength = 4096

// signature is what the members of an exchange must agree on.
type signature struct {
	kind      backend.Kind
	element   backend.Type
	reduction backend.Reduction
	captured  bool
	// root is a world rank, or noRoot.
	root  int32
	count int64
}

const noRoot = -1

func (s signature) String() string {
	text := s.kind.String()
	if s.kind == backend.Batch {
		text = "a send or receive"
	}
	if s.count != 0 {
		text += fmt.Sprintf(" of %d %s", s.count, s.element)
	} else if s.element != 0 {
		text += " of " + s.element.String()
	}
	if s.reduction != 0 {
		text += " with " + s.reduction.String()
	}
	if s.root != noRoot {
		text += fmt.Sprintf(" with root %d", s.root)
	}
	if s.captured {
		text += " under graph capture"
	}
	return text
}

// claim is the first member's decision: the lane, and whether its slots are large.
type claim struct {
	member, lane int
	large        bool
}

// pairEntry is the part of an entry for one sender and one receiver. The end
// that comes first sets each field, and the other end clears it.
type pairEntry struct {
	// size is 1 + the bytes to move.
	size  atomic.Int64
	offer atomic.Uint64
}

// progress counts the exchanges that a member has enqueued.
type progress struct {
	count atomic.Uint64
	_     [56]byte
}

// ledger is a ring of entries, each a claim, a signature for each member, and a pairEntry for each pair.
type ledger struct {
	size, rank int
	progress   []progress
	entries    []byte
	unmap      func()
	// next numbers this member's present exchange. Those below room have a vacant entry.
	next, room uint64
}

// cell is the size of each part of an entry.
const cell = int(max(unsafe.Sizeof(signature{}), unsafe.Sizeof(pairEntry{})))

func entrySize(members int) int { return cell * (1 + members + members*members) }

func openLedger(ctx context.Context, host backend.Host, name string, size, rank int) (*ledger, error) {
	header := size * int(unsafe.Sizeof(progress{}))
	memory, unmap, err := mapRecords[byte](ctx, host, name, header+ledgerLength*entrySize(size))
	if err != nil {
		return nil, err
	}
	return &ledger{size: size, rank: rank, progress: asRecords[progress](memory[:header]),
		entries: memory[header:], unmap: unmap}, nil
}

// hasRoom reports whether every member is done with the entry that the present exchange reuses.
func (l *ledger) hasRoom() bool {
	if l.next >= l.room {
		slowest := l.next
		for i := range l.progress {
			slowest = min(slowest, l.progress[i].count.Load())
		}
		l.room = slowest + ledgerLength
	}
	return l.next < l.room
}

func (l *ledger) cell(i int) unsafe.Pointer {
	return unsafe.Pointer(&l.entries[int(l.next%ledgerLength)*entrySize(l.size)+i*cell])
}

func (l *ledger) signature(member int) *signature { return (*signature)(l.cell(1 + member)) }

func (l *ledger) pair(from, to int) *pairEntry {
	return (*pairEntry)(l.cell(1 + l.size + from*l.size + to))
}

// claim returns the decision for the present exchange, which is propose's if this member is first.
func (l *ledger) claim(sig signature, propose func() (lane int, large bool)) claim {
	// The word is the ring's lap (24 bits), the member (7), large (1) and the lane (32).
	word := (*atomic.Uint64)(l.cell(0))
	lap := (l.next/ledgerLength + 1) << 40
	if old := word.Load(); old>>40 != lap>>40 {
		*l.signature(l.rank) = sig
		lane, large := propose()
		packed := lap | uint64(l.rank)<<33 | uint64(lane)
		if large {
			packed |= 1 << 32
		}
		word.CompareAndSwap(old, packed)
	}
	packed := word.Load()
	return claim{member: int(packed >> 33 & 0x7f), large: packed>>32&1 != 0, lane: int(uint32(packed))}
}

// advance ends the present exchange.
func (l *ledger) advance() {
	l.next++
	l.progress[l.rank].count.Store(l.next)
}

// compareSize returns the other end's size if that end came first, and else size.
func (p *pairEntry) compareSize(size int) int {
	if p.size.CompareAndSwap(0, int64(size)+1) {
		return size
	}
	return int(p.size.Swap(0) - 1)
}

// offer is device memory that one end of a link lets the other map.
type offer struct {
	listing, offset int
	// direct says that it is the range to move itself, and not transit slots.
	direct bool
}

// settleOffer returns the offer that holds, and whether it is this end's, which it takes from prepare.
func (p *pairEntry) settleOffer(prepare func() (offer, error)) (o offer, own bool, err error) {
	// The word is the listing (14 bits), the offset (48), direct (1) and a set bit.
	if p.offer.Load() == 0 {
		if o, err = prepare(); err != nil {
			return o, false, err
		}
		packed := uint64(o.listing)<<50 | uint64(o.offset)<<2 | 1
		if o.direct {
			packed |= 2
		}
		if p.offer.CompareAndSwap(0, packed) {
			return o, true, nil
		}
	}
	packed := p.offer.Swap(0)
	return offer{listing: int(packed >> 50), offset: int(packed >> 2 & (1<<48 - 1)), direct: packed&2 != 0}, false, nil
}

// layout starts the name of everything that ranks share. It changes with the
// arrangement of shared memory, and Join refuses ranks that differ in it.
const layout = "sdma/1/"

// mapRecords maps count zeroed records that all ranks asking for name share.
func mapRecords[T any](ctx context.Context, host backend.Host, name string, count int) ([]T, func(), error) {
	var record T
	memory, unmap, err := host.Segment(ctx, layout+name, count*int(unsafe.Sizeof(record)))
	if err != nil {
		return nil, nil, fmt.Errorf("map shared memory: %w", err)
	}
	return asRecords[T](memory), unmap, nil
}

func asRecords[T any](memory []byte) []T {
	var record T
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), len(memory)/int(unsafe.Sizeof(record)))
}
