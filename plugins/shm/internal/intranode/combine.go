package intranode

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/ipc"
)

// uncachedFrom is the size of a result from which it is written past the caches.
const uncachedFrom = 8 << 20

// smallCell is the size up to which the time of a cell's copy is mostly the wait for its lines. Asking for those of
// all cells first makes the waits overlap.
const smallCell = 1 << 10

// wholeLimit returns the largest size that every rank reduces by itself. That
// takes one barrier in place of two, but each rank reads every input in full.
func (c *Call) wholeLimit() int { return max(16<<10/c.size, InlineLimit) }

// Reduce sets dst, on the ranks where it is not empty, to the reduction of all ranks' src. dst may be src.
func (c *Call) Reduce(k reduce.Kernel, dst, src Buffer) error {
	size := len(src.Data)
	switch {
	case c.size == 1:
		c.inputs[0] = src.Data
		c.run(k, dst.Data)
		return nil
	case size <= InlineLimit:
		if len(dst.Data) == 0 {
			size = 0
		}
		return c.combineInline(k, dst.Data, src.Data, Span{0, size})
	case size <= c.wholeLimit():
		return c.reduceWhole(k, dst, src)
	}
	if lanes := c.lanesFor(size); lanes > 1 {
		return c.reduceInLanes(k, dst, src, lanes)
	}
	return c.reduceInParts(k, dst, src)
}

// run reduces c.inputs into dst, unless that is empty.
func (c *Call) run(k reduce.Kernel, dst []byte) {
	if len(dst) > 0 {
		k.Run(append(c.outputs, dst), c.inputs)
	}
}

func (c *Call) combineInline(k reduce.Kernel, dst, src []byte, mine Span) error {
	if err := c.announce(src); err != nil {
		return err
	}
	return c.ReduceAnnounced(&k, dst, src, mine.Offset, k.Elements(mine.Size))
}

func (c *Call) reduceWhole(k reduce.Kernel, dst, src Buffer) error {
	if !src.shared() {
		dst.place = 0 // no peer writes it, and this rank may have left with its memory before a peer would map it
	}
	if err := c.openStaged(dst, src); err != nil {
		return err
	}
	if !src.shared() {
		move(c.views[c.me].stage, src.Data)
	}
	if err := c.barrier(); err != nil {
		return err
	}
	if c.anyFlags&(privateSrc|privateDst) == 0 {
		// A closing barrier is needed anyway, so the ranks may as well split the work.
		c.reducePart(k, dst, src, c.partOf(c.me, len(src.Data)), nil, 0)
		return c.close(true)
	}
	for q := range c.views {
		v := &c.views[q]
		if c.inputs[q] = v.src; v.src == nil && q != c.me {
			c.inputs[q] = v.stage[:len(src.Data)]
		}
	}
	c.inputs[c.me] = src.Data
	if !src.shared() {
		c.claimNextStage(len(src.Data))
	}
	if !src.shared() || !same(dst.Data, src.Data) {
		c.run(k, dst.Data)
		return c.close(c.anyFlags&sharedSrc != 0)
	}
	// Peers are reading dst, so the result has to wait until they are done.
	if c.aside == nil {
		c.aside = make([]byte, c.wholeLimit())
	}
	c.run(k, c.aside[:len(dst.Data)])
	err := c.close(true)
	copy(dst.Data, c.aside)
	return err
}

// partOf returns the part of size bytes that a rank reduces for all.
func (c *Call) partOf(index, size int) Span {
	each := ipc.RoundUp((size+c.size-1)/c.size, cacheLine)
	return Span{0, size}.Part(index*each, each)
}

// reduceInParts has each rank reduce one part of the sources, a cell a round.
// Ranks with a private dst collect the results in the next round.
// With every buffer in the heap there is one round, and nothing is staged.
func (c *Call) reduceInParts(k reduce.Kernel, dst, src Buffer) error {
	if err := c.openStaged(dst, src); err != nil {
		return err
	}
	size := len(src.Data)
	k.Uncached = size >= uncachedFrom && !same(dst.Data, src.Data)
	uncached := k.Uncached
	for q := range c.parts {
		c.parts[q] = c.partOf(q, size)
	}
	c.piece = evenPiece(c.parts[0].Size, c.cell)
	for round, offset := 0, 0; ; round, offset = round+1, offset+c.piece {
		c.stageCells(src, c.parts, offset, round)
		if err := c.barrier(); err != nil {
			return err
		}
		if c.anyFlags&(privateSrc|privateDst) == 0 {
			c.reducePart(k, dst, src, c.parts[c.me], nil, 0)
			return c.close(true)
		}
		if round > 0 && c.flags&privateDst != 0 {
			c.collectResults(dst, offset-c.piece, round-1, uncached)
		}
		if offset >= c.parts[0].Size {
			return c.close(false)
		}
		var result []byte
		if c.anyFlags&privateDst != 0 {
			result, k.Uncached = c.resultOf(c.me, round), false
		}
		if mine := c.parts[c.me].Part(offset, c.piece); result != nil && len(dst.Data) > 0 {
			// The peers have the cell's lines, and only move writes those without fetching them.
			c.reducePart(k, dst, src, mine, nil, round)
			move(result, mine.Of(dst.Data))
		} else {
			c.reducePart(k, dst, src, mine, result, round)
		}
	}
}

// stageCells puts a round's piece of each peer's span of src in that peer's cell, if src is staged.
func (c *Call) stageCells(src Buffer, spans []Span, offset, round int) {
	if c.flags&privateSrc == 0 {
		return
	}
	for q, span := range spans {
		if size := span.Part(offset, c.piece).Size; size > 0 && size <= smallCell {
			claim(unsafe.Pointer(&c.cellOf(c.me, q, round)[0]), size)
		}
	}
	for i := 1; i < c.size; i++ {
		q := c.after(i)
		move(c.cellOf(c.me, q, round), spans[q].Part(offset, c.piece).Of(src.Data))
	}
}

// collectResults copies to dst the piece of its part that each peer has reduced in a round.
func (c *Call) collectResults(dst Buffer, offset, round int, uncached bool) {
	for i := 1; i < c.size && c.parts[0].Size <= smallCell; i++ {
		q := c.after(i)
		fetch(unsafe.Pointer(&c.resultOf(q, round)[0]), c.parts[q].Size)
	}
	for i := 1; i < c.size; i++ {
		q := c.after(i)
		c.place(c.parts[q].Part(offset, c.piece).Of(dst.Data), c.resultOf(q, round), uncached)
	}
}

// reducePart reduces a span of the sources into dst, every peer's dst in the heap, and result if that is not nil.
func (c *Call) reducePart(k reduce.Kernel, dst, src Buffer, part Span, result []byte, round int) {
	if part.Size == 0 {
		return
	}
	c.gatherInputs(src, part, round)
	outputs := c.outputs
	if len(dst.Data) > 0 {
		outputs = append(outputs, part.Of(dst.Data))
	}
	for q := range c.views {
		if to := c.views[q].dst; to != nil && q != c.me {
			outputs = append(outputs, part.Of(to))
		}
	}
	if result != nil {
		outputs = append(outputs, result)
	}
	k.Run(outputs, c.inputs)
}

// gatherInputs points c.inputs at a span of each rank's source, or at the cell where it is staged.
func (c *Call) gatherInputs(src Buffer, part Span, round int) {
	for q := range c.views {
		if v := &c.views[q]; q == c.me {
			c.inputs[q] = part.Of(src.Data)
		} else if v.src != nil {
			c.inputs[q] = part.Of(v.src)
		} else {
			c.inputs[q] = c.cellOf(q, c.me, round)[:part.Size]
			if part.Size <= smallCell {
				fetch(unsafe.Pointer(&c.inputs[q][0]), part.Size)
			}
		}
	}
}

// Combine sets each rank q's dst to the reduction of spans[q] of all ranks'
// src. The elements of dst may be wider than those of src. If they are not, dst may be that span of src.
func (c *Call) Combine(k reduce.Kernel, dst []byte, src Buffer, spans []Span) error {
	mine := spans[c.me]
	switch {
	case c.size == 1:
		c.inputs[0] = mine.Of(src.Data)
		c.run(k, dst)
		return nil
	case len(src.Data) <= InlineLimit:
		return c.combineInline(k, dst, src.Data, mine)
	}
	k.Uncached = mine.Size >= uncachedFrom && !same(dst, mine.Of(src.Data))
	if err := c.openStaged(Buffer{}, src); err != nil {
		return err
	}
	longest, widening := Longest(spans), len(dst)/max(mine.Size, 1)
	c.piece = evenPiece(longest, c.cell)
	for round, offset := 0, 0; round == 0 || offset < longest; round, offset = round+1, offset+c.piece {
		c.stageCells(src, spans, offset, round)
		if err := c.barrier(); err != nil {
			return err
		}
		part := mine.Part(offset, c.piece)
		if c.anyFlags&privateSrc == 0 {
			part, longest = mine, 0
		}
		if part.Size > 0 {
			c.gatherInputs(src, part, round)
			c.run(k, dst[offset*widening:])
		}
	}
	return c.close(c.anyFlags&sharedSrc != 0)
}
