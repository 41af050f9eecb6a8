package sdma

import "github.com/gorun-hpc/gorun/ipc"

// A link moves a range from one rank to another, a chunk at a time, through
// `depth` slots. One end, the owner, lends a slot by setting its flag. The other
// end, the visitor, waits for that, copies to or from the slot, and returns it by
// setting the flag again. The owner touches a slot only when it is back, and ends
// when all are, so nothing is overwritten while it is read.
//
// On the staged route the sender is the owner, and the slots are in host memory.
// On the peer route the owner is the end that enqueues first, because the other
// then knows its addresses. The one slot is the owner's range itself if peers may
// map that, and otherwise the slots are in a transit buffer on the owner's device.
//
// Links are enqueued in rounds. Chunk c is lent in round c, visited in round c+1
// and taken back in round c+depth. A wait thus needs only earlier rounds of the
// peer, and a runtime that runs several streams in one queue cannot deadlock them.

// The values of a flag. They are bits, so that an abort can satisfy both kinds of wait.
const (
	lent     = 1
	returned = 2
)

// span is a range of device memory.
type span struct {
	addr uint64
	size int
}

// cut returns up to size bytes from offset.
func (s span) cut(offset, size int) span {
	offset = min(offset, s.size)
	return span{s.addr + uint64(offset), min(size, s.size-offset)}
}

// link is this rank's end of a link.
type link struct {
	data        span
	send, owner bool
	// flags holds the address of the first flag. An owner may lend to several visitors at once.
	flags []uint64
	// slots is the address of the first slot, and stride the distance to the next.
	slots  uint64
	stride int
	staged bool
	// chunk is the size of all chunks but the last. A link of no bytes has one chunk.
	chunk, chunks int
}

// useSlots divides the range so that the two ends work at once, without drowning short copies in flags.
func (k *link) useSlots(slots uint64, size int) {
	const leastChunk, enoughChunks = 256 << 10, 16
	k.slots, k.stride = slots, size
	k.chunk = min(size, max(leastChunk, ipc.RoundUp(k.data.size/enoughChunks, 4096)))
	k.chunks = max(1, (k.data.size+k.chunk-1)/k.chunk)
}

// useDirectly makes the owner's range, at addr in this process, the only slot.
func (k *link) useDirectly(addr uint64) {
	k.slots, k.chunk, k.chunks = addr, k.data.size, 1
}

// copies reports whether this end moves any bytes.
func (k *link) copies() bool { return k.data.size > 0 && (!k.owner || k.stride > 0) }

func (k *link) rounds() int { return k.chunks + depth }

func (k *link) enqueue(q *queue, round int) {
	if !k.owner {
		if c := round - 1; c >= 0 && c < k.chunks {
			k.await(q, c, lent)
			k.copy(q, c)
			k.signal(q, c, returned)
		}
		return
	}
	if c := round - depth; c >= 0 && c < k.chunks {
		k.await(q, c, returned)
		if !k.send {
			k.copy(q, c)
		}
	}
	if c := round; c < k.chunks {
		if k.send {
			k.copy(q, c)
		}
		k.signal(q, c, lent)
	}
}

func (k *link) await(q *queue, chunk int, state uint32) {
	for _, flags := range k.flags {
		q.waitBit(flags+4*uint64(chunk%depth), state)
	}
}

func (k *link) signal(q *queue, chunk int, state uint32) {
	for _, flags := range k.flags {
		q.store(flags+4*uint64(chunk%depth), state)
	}
}

func (k *link) copy(q *queue, chunk int) {
	if !k.copies() {
		return
	}
	piece := k.data.cut(chunk*k.chunk, k.chunk)
	dst, src := piece.addr, k.slots+uint64(chunk%depth*k.stride)
	if k.send {
		dst, src = src, dst
	}
	if k.staged {
		q.copyStaged(dst, src, piece.size)
	} else {
		q.copyOnDevices(dst, src, piece.size)
	}
}
