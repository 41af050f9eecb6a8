package intranode

import (
	"encoding/binary"

	"github.com/gorun-hpc/gorun/ipc"
)

// Everyone, in place of an index, means every rank of the node.
const Everyone = -1

// chunkFor returns how many bytes of its span a rank stages in one round.
func chunkFor(spans []Span, longest int) int {
	const least, most, rounds = 16 << 10, minHalf / 2, 8
	switch several := spans[0].Size > 0 && spans[1].Size > 0; {
	case several && len(spans) == 2:
		return evenPiece(longest, most)
	case several:
		return most
	}
	// With one writer, several rounds let the readers start while it is still copying.
	return min(max(ipc.RoundUp(longest/rounds, pageSize), least), most)
}

// Share copies the src of each rank q to spans[q] of dst, on the reader or on
// Everyone. src may be that span of dst. Other ranks' dst is unused.
//
// A private source is lent, or else staged once, however many read it.
func (c *Call) Share(dst, src Buffer, spans []Span, reader int) error {
	reads, longest := reader == Everyone || reader == c.me, Longest(spans)
	if c.size == 1 {
		Copy(spans[0].Of(dst.Data), src.Data)
		return nil
	}
	if longest <= InlineLimit {
		if err := c.announce(src.Data); err != nil {
			return err
		}
		if !reads {
			spans = nil
		}
		return c.ShareAnnounced(dst.Data, src.Data, spans)
	}

	offered := src
	if reader == c.me {
		offered = Buffer{}
	}
	if err := c.openStaged(Buffer{}, offered); err != nil {
		return err
	}
	if !reads {
		dst = Buffer{}
	}
	c.lend(dst, offered, spans)
	chunk, got := chunkFor(spans, longest), true
	for round, offset := 0, 0; offset < longest; round, offset = round+1, offset+chunk {
		if c.flags&privateSrc != 0 {
			move(c.halfOf(c.me, round), Span{0, len(offered.Data)}.Part(offset, chunk).Of(offered.Data))
		}
		if err := c.barrier(); err != nil {
			return err
		}
		if c.anyFlags&privateSrc == 0 {
			chunk = longest
		}
		if peer := c.after(1); c.flags&lentSrc != 0 && c.anyFlags&lentDst != 0 {
			half := helpedFrom(len(src.Data))
			got = c.deliver(src.Data[half:], peer, c.postOf(peer).places().dst+uint64(half))
		}
		if reads {
			got = c.collect(dst, src, spans, Span{offset, chunk}, round) && got
		}
	}
	if got, err := c.closeLent(got); got || err != nil {
		return err
	}
	return c.Share(dst, src, spans, reader)
}

// collect copies one piece of each rank's source to its span of dst. It fails if the kernel refuses.
func (c *Call) collect(dst, src Buffer, spans []Span, piece Span, round int) (got bool) {
	got = true
	// Starting with its own, each rank reads from a different peer at a time.
	for i := range c.size {
		q := c.after(i)
		to, from := spans[q].Part(piece.Offset, piece.Size).Of(dst.Data), c.views[q].src
		if q == c.me {
			from = src.Data
		}
		switch {
		case len(to) == 0:
		case from != nil:
			c.place(to, from[piece.Offset:], outgrowsCaches(dst))
		case !c.hasLent(q):
			c.place(to, c.halfOf(q, round), outgrowsCaches(dst))
		default:
			if c.flags&lentDst != 0 {
				to = to[:helpedFrom(len(to))]
			}
			got = got && c.borrow(to, q, c.postOf(q).places().src+uint64(piece.Offset))
		}
	}
	return got
}

// outgrowsCaches reports whether to write a result past the caches as it is collected.
func outgrowsCaches(dst Buffer) bool { return len(dst.Data) > 2*uncachedFrom }

// place is Copy for a piece of a result, which it may write past the caches.
func (c *Call) place(to, from []byte, uncached bool) {
	if uncached && !same(to, from) {
		c.copier.Copy(to, from)
	} else {
		Copy(to, from)
	}
}

// Deal copies sends[r] of each rank q's src to receives[q] of rank r's dst. The
// two sizes must agree. A rank's own spans may be the same memory.
//
// For a source in the heap, a cell holds the span's offset.
func (c *Call) Deal(dst, src Buffer, receives, sends []Span) error {
	Copy(receives[c.me].Of(dst.Data), sends[c.me].Of(src.Data))
	if c.size == 1 {
		return nil
	}
	if err := c.openStaged(Buffer{}, src); err != nil {
		return err
	}
	longest, cell := Longest(sends), c.cell
	c.own().places().longest = uint64(longest)
	for round, offset := 0, 0; round == 0 || offset < longest; round, offset = round+1, offset+cell {
		for r, span := range sends {
			if to := c.cellOf(c.me, r, round); src.shared() {
				binary.NativeEndian.PutUint64(to, uint64(span.Offset))
			} else if r != c.me {
				move(to, span.Part(offset, cell).Of(src.Data))
			}
		}
		if err := c.barrier(); err != nil {
			return err
		}
		for i := 1; i < c.size; i++ {
			q := c.after(i)
			v := &c.views[q]
			if from := c.cellOf(q, c.me, round); v.src == nil {
				c.place(receives[q].Part(offset, cell).Of(dst.Data), from, outgrowsCaches(dst))
			} else if round == 0 {
				move(receives[q].Of(dst.Data), v.src[binary.NativeEndian.Uint64(from):])
			}
		}
		if round == 0 {
			longest = c.longestStaged(longest)
		}
	}
	return c.close(c.anyFlags&sharedSrc != 0)
}

// longestStaged returns the longest span that any rank deals through its stage, given this rank's longest.
func (c *Call) longestStaged(longest int) int {
	if c.flags&privateSrc == 0 {
		longest = 0
	}
	for q := range c.views {
		if q != c.me && c.postOf(q).flags&privateSrc != 0 {
			longest = max(longest, int(c.postOf(q).places().longest))
		}
	}
	return longest
}

// after returns the index that is distance places after this rank's, in a circle.
func (c *Call) after(distance int) int {
	if index := c.me + distance; index < c.size {
		return index
	}
	return c.me + distance - c.size
}
