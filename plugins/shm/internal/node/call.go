package node

import (
	"errors"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/release"
)

// ErrDisagree is what a step returns, on every rank of the node, if their
// signatures differ. No rank has then read another's data, and the call can go on.
var ErrDisagree = errors.New("the ranks disagree on a collective")

// Call is one rank's part in one collective at a time. A collective is a series
// of steps, such as Share and Combine, which all ranks of the node take in one
// order. After any error but ErrDisagree, the group is of no further use.
type Call struct {
	*Group
	// Signature is compared between the ranks at each step.
	Signature  uint64
	seq, steps uint64
	cancel     <-chan struct{}

	// The step in progress, or else the last:
	own, other    *post
	tag, previous uint64
	stage         []byte
	stageInHeap   bool
	stageAddress  uint64
	round         uint32
	arrived       int   // the ranks below this index have reached round
	anyFlags      flags // the union of the ranks' flags
	retires       bool  // every rank has finished the previous step
	views         []view

	inputs, outputs [][]byte
	aside           []byte
}

// view is what a step knows of one rank. src and dst are nil unless they can be reached directly.
type view struct {
	post            *post
	src, dst, stage []byte
}

// NewCall returns a Call, to be used for many collectives. A group has room for MaxCalls.
func (g *Group) NewCall() *Call {
	c := &Call{Group: g, views: make([]view, g.size), inputs: make([][]byte, g.size), outputs: make([][]byte, 0, g.size+1)}
	c.adoptPosts()
	return c
}

// Begin starts the collective with that sequence number.
func (c *Call) Begin(seq, signature uint64, cancel <-chan struct{}) {
	c.seq, c.Signature, c.cancel, c.steps = seq, signature, cancel, 0
}

// Meet is the step that moves nothing.
func (c *Call) Meet() error {
	if c.size == 1 {
		return nil
	}
	if err := c.meetWith(nil); err != nil {
		return err
	}
	return c.close(false)
}

// meetWith starts a step whose data fits in the posts.
func (c *Call) meetWith(data []byte) error {
	if err := c.nextPost(); err != nil {
		return err
	}
	c.round, c.stage = 0, nil
	copy(c.own.body[:], data)
	c.own.flags = 0
	return c.barrier()
}

// openStaged starts a step in which peers may read src and write dst. Either may be empty.
func (c *Call) openStaged(dst, src Buffer) (err error) {
	if err := c.nextPost(); err != nil {
		return err
	}
	c.round = 0
	own, at := c.own, c.own.places()
	at.src, at.srcSize, at.dst, at.dstSize = src.place-1, uint64(len(src.Data)), dst.place-1, uint64(len(dst.Data))
	own.flags = flagFor(src, sharedSrc, privateSrc) | flagFor(dst, sharedDst, privateDst)
	if own.number >= stageCount {
		own.flags |= heapStage
		c.stage, c.stageAddress, err = c.heap.Alloc(2 * c.half)
		c.stageInHeap, at.stage = err == nil, c.stageAddress
	} else {
		c.stage, err = c.stageOf(c.me, own)
	}
	return err
}

func flagFor(b Buffer, ifShared, ifPrivate flags) flags {
	switch {
	case b.shared():
		return ifShared
	case len(b.Data) > 0:
		return ifPrivate
	}
	return 0
}

// barrier waits until every rank has got as far. The first of a step publishes
// the post. If it fails, the step is over.
func (c *Call) barrier() (err error) {
	own := c.own
	if c.round, c.arrived = c.round+1, 0; c.round > 1 {
		own.round.Store(c.round)
	} else {
		own.previous, own.signature = c.previous, c.Signature
		own.round = atomic.Uint32{} // not yet visible, so it needs no fence
		own.tag.Store(c.tag)
	}
	if c.allArrived() {
		// The last rank to arrive gets here, so sleepers are woken once a barrier.
		c.bell.Ring()
	} else {
		err = c.await()
	}
	if err == nil && c.round == 1 {
		err = c.survey()
	}
	if err != nil {
		c.abandon(err)
	}
	return err
}

func (c *Call) await() (err error) {
	// Most waits are over before a pause instruction would be.
	for range min(c.patience.Spins, eagerChecks) {
		if c.allArrived() {
			return nil
		}
	}
	if !c.wait(c.bell, c.cancel, func() bool {
		if c.allArrived() {
			return true
		}
		err = c.obstacle()
		return err != nil
	}) {
		return c.peers.Cancelled(c.missing())
	}
	return err
}

func (c *Call) allArrived() bool {
	for c.arrived < c.size && c.hasArrived(c.arrived) {
		c.arrived++
	}
	return c.arrived == c.size
}

func (c *Call) hasArrived(index int) bool {
	v := &c.views[index]
	if c.round > 1 {
		return v.post.round.Load() >= c.round
	}
	p := c.find(index, c.tag)
	if p != nil {
		v.post = p
	}
	return p != nil
}

// obstacle returns why the barrier will never be complete, or nil.
func (c *Call) obstacle() error {
	if err := c.peers.Failed(); err != nil || !c.peers.AnyLeft() {
		return err
	}
	for index := c.arrived; index < c.size; index++ {
		if err := c.peers.Left(c.ranks[index]); err != nil && !c.hasArrived(index) {
			return err
		}
	}
	return nil
}

func (c *Call) missing() (ranks []int) {
	for index, rank := range c.ranks {
		if index == c.arrived || !c.hasArrived(index) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// survey reads the posts, once all are there.
func (c *Call) survey() (err error) {
	c.anyFlags, c.retires = 0, true
	for index := range c.views {
		p := c.views[index].post
		if p.signature != c.Signature {
			c.retires = false
			return ErrDisagree
		}
		c.anyFlags |= p.flags
		c.retires = c.retires && p.previous == c.previous
	}
	if c.stage == nil {
		return nil
	}
	for index := range c.views {
		v := &c.views[index]
		at := v.post.places()
		v.src, v.dst = nil, nil
		if v.stage, err = c.stageOf(index, v.post); err == nil && v.post.flags&sharedSrc != 0 {
			v.src, err = c.heap.Bytes(at.src, int(at.srcSize))
		}
		if err == nil && v.post.flags&sharedDst != 0 {
			v.dst, err = c.heap.Bytes(at.dst, int(at.dstSize))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// close ends the step. inUse says that peers may still be using this rank's buffers, on all ranks alike.
func (c *Call) close(inUse bool) error {
	if inUse || c.anyFlags&heapStage != 0 {
		if err := c.barrier(); err != nil {
			return err
		}
	}
	release.Store(&c.own.finished, c.tag)
	return c.freeHeapStage()
}

func (c *Call) abandon(cause error) {
	if errors.Is(cause, ErrDisagree) {
		c.own.finished.Store(c.tag)
	} else {
		// The program may now change buffers that a peer is still reading. Taking
		// back the arrival keeps that peer from returning what it read as a result.
		c.own.round.Store(0)
	}
	_ = c.freeHeapStage() // the cause matters more
}

func (c *Call) freeHeapStage() error {
	if !c.stageInHeap {
		return nil
	}
	c.stageInHeap = false
	return c.heap.Free(c.stageAddress)
}

// halfOf returns the half of a stage that a round of data uses. A rank fills it
// again two rounds later, after a barrier that the readers reach only when they have read it.
func (c *Call) halfOf(stage []byte, round int) []byte { return stage[round&1*c.half:][:c.half] }
