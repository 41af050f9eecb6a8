package intranode

import (
	"errors"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/reduce"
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
	// unlent says that a kernel's copy has failed in a step, after which the call stages its sources.
	unlent bool

	// The step in progress, or else the last. Reading a post takes its cache line
	// from the peers, so the call keeps copies of what it has written to its own.
	pair          [2]*post // by the last bit of number
	number        uint16
	flags         flags
	tag, previous uint64
	staged        bool
	inlineSize    int
	stageInHeap   bool
	stageAddress  uint64
	round         uint32
	arrived       int   // the ranks below this index have reached round
	anyFlags      flags // the union of the ranks' flags
	retires       bool  // every rank has finished with the other post
	views         []view

	inputs, outputs [][]byte
	output          [1][]byte
	aside           []byte
	copier          reduce.Copier
	parts           []Span
	piece           int // of each span, in one round
}

// view is what a step knows of a peer. src and dst are nil unless they can be reached directly.
// The rank's view of itself has only a stage.
type view struct {
	// posts is indexed as Call.pair is. It holds the rank's post in this step, and
	// the one where its next will be, unless that is another call's.
	posts           [2]*post
	src, dst, stage []byte
}

// NewCall returns a Call, to be used for many collectives. A group has room for MaxCalls.
func (g *Group) NewCall() *Call {
	c := &Call{Group: g, views: make([]view, g.size), inputs: make([][]byte, g.size),
		outputs: make([][]byte, 0, g.size+1), parts: make([]Span, g.size)}
	c.adoptPosts()
	// Ranks usually make their calls in one order.
	for index := range c.views {
		c.views[index].posts = [2]*post{g.postAt(index, c.number^1), g.postAt(index, c.number)}
	}
	return c
}

// Begin starts the collective with that sequence number.
func (c *Call) Begin(seq, signature uint64, cancel <-chan struct{}) {
	c.seq, c.Signature, c.steps = seq, signature, 0
	if c.cancel != cancel { // reading is cheaper than the collector's write barrier
		c.cancel = cancel
	}
}

// openStaged starts a step in which peers may read src and write dst. Either may be empty.
func (c *Call) openStaged(dst, src Buffer) (err error) {
	if err := c.awaitVacancy(); err != nil {
		return err
	}
	c.switchPosts()
	c.round, c.staged, c.inlineSize = 0, true, 0
	at := c.own().places()
	at.src, at.srcSize, at.dst, at.dstSize = src.place-1, uint64(len(src.Data)), dst.place-1, uint64(len(dst.Data))
	c.flags = flagFor(src, sharedSrc, privateSrc) | flagFor(dst, sharedDst, privateDst)
	own := &c.views[c.me]
	if c.number >= stageCount {
		c.flags |= heapStage
		own.stage, c.stageAddress, err = c.heap.Alloc(2 * c.half)
		c.stageInHeap, at.stage = err == nil, c.stageAddress
	} else {
		own.stage = c.stageAt(c.me, c.number)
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
func (c *Call) barrier() error {
	if c.round == 0 {
		c.head(c.own())
		c.own().tag.Store(c.tag)
	} else {
		c.round++
		c.own().round.Store(c.round)
	}
	return c.awaitAll()
}

// head fills in the header of this step's post, but for the tag.
func (c *Call) head(own *post) {
	c.round = 1
	own.previous, own.signature, own.flags, own.number = c.previous, c.Signature, c.flags, c.number
	own.round = atomic.Uint32{} // not yet visible, so it needs no fence
}

// awaitAll is the wait of a barrier that this rank has reached.
func (c *Call) awaitAll() error {
	c.arriveSoon()
	return c.awaitRest()
}

// awaitLate is awaitAll without the spinning that it starts with.
func (c *Call) awaitLate() error {
	c.arrived = 0
	return c.awaitRest()
}

func (c *Call) awaitRest() (err error) {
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

// arriveSoon spins briefly on the one word of each rank that is likely to change. Most waits end here.
func (c *Call) arriveSoon() {
	checks := c.eagerChecks
	for c.arrived = 0; c.arrived < c.size; c.arrived++ {
		if c.arrived == c.me {
			continue
		}
		for p := c.postOf(c.arrived); c.round == 1 && p.tag.Load() != c.tag ||
			c.round > 1 && p.round.Load() < c.round; checks-- {
			if checks <= 0 {
				return
			}
			pause()
		}
	}
}

func (c *Call) await() (err error) {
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
	if index == c.me {
		return true
	}
	if c.round > 1 {
		return c.postOf(index).round.Load() >= c.round
	}
	p := c.find(index, c.tag)
	if p != nil {
		c.views[index].posts[c.number&1] = p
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
	c.anyFlags, c.retires = c.flags, true
	for index := range c.views {
		if index == c.me {
			continue
		}
		p := c.postOf(index)
		c.views[index].posts[c.number&1^1] = c.postAt(index, p.number^1)
		if p.signature != c.Signature {
			c.retires = false
			return ErrDisagree
		}
		c.anyFlags |= p.flags
		c.retires = c.retires && p.previous == c.previous
	}
	if c.retires {
		c.other().claim(c.inlineSize)
	}
	for index := 0; index < c.size && c.staged && err == nil; index++ {
		if index != c.me {
			err = c.locate(index)
		}
	}
	return err
}

// locate fills in the view of a peer from its post.
func (c *Call) locate(index int) (err error) {
	v, p := &c.views[index], c.postOf(index)
	at := p.places()
	v.src, v.dst = nil, nil
	if p.flags&heapStage != 0 {
		v.stage, err = c.heap.Bytes(at.stage, 2*c.half)
	} else {
		v.stage = c.stageAt(index, p.number)
	}
	if err == nil && p.flags&sharedSrc != 0 {
		v.src, err = c.heap.Bytes(at.src, int(at.srcSize))
	}
	if err == nil && p.flags&sharedDst != 0 {
		v.dst, err = c.heap.Bytes(at.dst, int(at.dstSize))
	}
	return err
}

// close ends the step. inUse says that peers may still be using this rank's buffers, on all ranks alike.
func (c *Call) close(inUse bool) error {
	if inUse || c.anyFlags&heapStage != 0 {
		if err := c.barrier(); err != nil {
			return err
		}
	}
	c.finish()
	return c.freeHeapStage()
}

func (c *Call) abandon(cause error) {
	if errors.Is(cause, ErrDisagree) {
		c.finish()
		_ = c.freeHeapStage() // the cause matters more
		return
	}
	// The program may now change buffers that a peer is still reading. Taking
	// back the arrival keeps that peer from returning what it read as a result.
	c.own().round.Store(0)
	if c.flags&lentDst != 0 {
		c.withdraw()
	}
	c.stageInHeap = false // it is never freed, since a peer may yet fill a cell
}

func (c *Call) freeHeapStage() error {
	if !c.stageInHeap {
		return nil
	}
	c.stageInHeap = false
	return c.heap.Free(c.stageAddress)
}
