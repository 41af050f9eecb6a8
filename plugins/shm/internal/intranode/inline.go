package intranode

// The time of a step whose data fits in the posts is mostly instructions, so it
// has a short wait of its own for the usual case. It comes in two halves, and a
// caller can do other work while its post travels.

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Announce starts such a step, unless it would have to wait. ReduceAnnounced or ShareAnnounced must follow.
func (c *Call) Announce(data []byte) bool {
	if !c.retires && c.firstUser(c.other(), 0) < c.size {
		return false
	}
	c.switchPosts()
	c.staged, c.flags, c.inlineSize = false, 0, len(data)
	own := c.own()
	fill(own.body[:], data)
	c.head(own)
	own.tag.Store(c.tag)
	for q := 0; q < c.size && c.eagerChecks > 0; q++ {
		if q != c.me {
			fetch(unsafe.Pointer(c.postOf(q)), headerSize)
		}
	}
	return true
}

// announce is Announce that waits.
func (c *Call) announce(data []byte) error {
	err := c.awaitVacancy()
	if err == nil {
		c.Announce(data)
	}
	return err
}

// awaitInline is awaitAll for an announced step, in which a peer's data is likely to have that size.
func (c *Call) awaitInline(size int) error {
	for q := range c.views {
		if q == c.me {
			continue
		}
		if p := c.postOf(q); !arrives(&p.tag, c.tag, size, c.eagerChecks) ||
			p.signature != c.Signature || p.previous != c.previous {
			return c.awaitLate()
		}
	}
	c.retires = true
	c.other().claim(c.inlineSize)
	c.bell.Ring()
	return nil
}

// Meet is the step that moves nothing.
func (c *Call) Meet() error {
	if c.size == 1 {
		return nil
	}
	if err := c.announce(nil); err != nil {
		return err
	}
	return c.ShareAnnounced(nil, nil, nil)
}

// ReduceAnnounced sets dst to the reduction of count elements of what the ranks
// have announced, from a byte offset on. src is this rank's. Nothing checks that they fit.
func (c *Call) ReduceAnnounced(k *reduce.Kernel, dst, src []byte, offset, count int) error {
	if err := c.awaitInline(len(src)); err != nil {
		return err
	}
	if count > 0 {
		inputs, turn, from := c.inputs, c.number&1, dataOffset(len(src))+offset
		for q := range inputs {
			if q == c.me {
				inputs[q] = src[offset:]
			} else {
				inputs[q] = c.views[q].posts[turn].body[from:]
			}
		}
		c.output[0] = dst
		k.RunUnchecked(c.output[:], inputs, count)
	}
	c.finish()
	return nil
}

// ShareAnnounced copies what each rank q has announced to spans[q] of dst. src is this rank's.
func (c *Call) ShareAnnounced(dst, src []byte, spans []Span) error {
	expected := 0
	for q, span := range spans {
		if q != c.me {
			expected = max(expected, span.Size)
		}
	}
	if err := c.awaitInline(expected); err != nil {
		return err
	}
	for q, span := range spans {
		if span.Size == 0 {
			continue
		}
		from := src
		if q != c.me {
			from = c.postOf(q).data(span.Size)
		}
		if to := span.Of(dst); !same(to, from) {
			copy(to, from)
		}
	}
	c.finish()
	return nil
}

// finish tells the peers that this rank no longer needs their posts.
func (c *Call) finish() { c.own().finishedWord().Store(c.tag) }
