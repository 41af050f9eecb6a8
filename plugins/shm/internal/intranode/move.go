package intranode

import "github.com/gorun-hpc/gorun/ipc"

import "encoding/binary"

// Everyone, in place of an index, means every rank of the node.
const Everyone = -1

// chunkFor returns how many bytes of its span a rank stages in one round.
func chunkFor(spans []Span, longest int) int {
	const least, most, rounds = 16 << 10, minHalf / 2, 8
	if spans[0].Size > 0 && spans[1].Size > 0 {
		return most
	}
	// With one writer, several rounds let the readers start while it is still copying.
	return min(max(ipc.RoundUp(longest/rounds, pageSize), least), most)
}

// Share copies the src of each rank q to spans[q] of dst, on the reader or on
// Everyone. src may be that span of dst. Other ranks' dst is unused.
//
// A private source is staged once, however many read it.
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
	chunk := chunkFor(spans, longest)
	for round, offset := 0, 0; offset < longest; round, offset = round+1, offset+chunk {
		if !offered.shared() {
			move(c.halfOf(c.stage, round), Span{0, len(offered.Data)}.Part(offset, chunk).Of(offered.Data))
		}
		if err := c.barrier(); err != nil {
			return err
		}
		if c.anyFlags&privateSrc == 0 {
			chunk = longest
		}
		if !reads {
			continue
		}
		// Starting with its own, each rank reads from a different peer at a time.
		for i := range c.size {
			q := c.after(i)
			to, from := spans[q].Part(offset, chunk).Of(dst.Data), c.views[q].src
			if q == c.me {
				from = src.Data
			}
			switch {
			case len(to) == 0:
			case from == nil:
				move(to, c.halfOf(c.views[q].stage, round))
			default:
				Copy(to, from[offset:])
			}
		}
	}
	return c.close(c.anyFlags&sharedSrc != 0)
}

// Deal copies sends[r] of each rank q's src to receives[q] of rank r's dst. The
// two sizes must agree. A rank's own spans may be the same memory.
//
// Each half of a stage has a cell for each reader. For a source in the heap, the cell holds the span's offset.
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
			if to := c.halfOf(c.stage, round)[r*cell:]; src.shared() {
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
			if from := c.halfOf(v.stage, round)[c.me*cell:]; v.src == nil {
				move(receives[q].Part(offset, cell).Of(dst.Data), from)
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
