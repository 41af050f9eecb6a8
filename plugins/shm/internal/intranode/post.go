package intranode

// Every step of a collective starts with each rank publishing a post: the
// step's tag, a signature of its arguments, and where its data is. Peers find
// the post by the tag. Each Call has two posts of its own and uses them in turn,
// so a waiting collective holds up no other, and nothing needs a lock.
//
// A post and its stage are reused only when every peer has finished the step.
// Peers say so in their next post, which costs nothing; failing that, the rank
// reads the finished word of their posts.

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

const (
	// MaxCalls is the number of collectives that one rank may be in at once on one communicator.
	MaxCalls = 1024
	// postCount allows for the shortcut's call and the helpers' too.
	postCount = 2 * (MaxCalls + maxLanes)

	// InlineLimit is the number of bytes that travel inside a post.
	InlineLimit = 1024
)

// A tag holds the low bits of the collective's sequence number, then of the step's number. It is never 0.
const stepBits = 24

func tagOf(seq, step uint64) uint64 { return seq<<stepBits | step<<1&(1<<stepBits-1) | 1 }

// post is in shared memory. Its owner writes tag last, and after that only round, finished and copyFailed.
type post struct {
	tag atomic.Uint64
	// previous is the tag of a step that the owner has finished.
	previous  uint64
	signature uint64
	// round counts the barriers that the owner has reached in this step, from the second on.
	round atomic.Uint32
	flags flags
	// number is the post's place among its owner's.
	number uint16
	// body holds data, or else places.
	body [9*linePair - headerSize]byte
	// finished is tag once the owner no longer needs the peers' posts.
	finished atomic.Uint64
	_        [linePair - 8]byte
}

func (p *post) data(size int) []byte { return p.body[dataOffset(size):][:size] }

// claim takes the lines for data of that size from the peers, which have read them.
func (p *post) claim(size int) { claim(unsafe.Pointer(p), extent(size)) }

// places says where a rank's data is. Addresses are in the heap, or for what is lent in the rank's own memory.
type places struct {
	src, srcSize uint64
	dst, dstSize uint64
	stage        uint64
	// longest is the size of the longest span that the rank deals.
	longest uint64
}

// finishedWord is &p.finished without the check for nil, which would take the first line from the peers.
func (p *post) finishedWord() *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Add(unsafe.Pointer(p), unsafe.Offsetof(p.finished)))
}

func (p *post) places() *places { return (*places)(unsafe.Pointer(&p.body)) }

type flags uint16

const (
	sharedSrc  flags = 1 << iota // peers read the source in the heap
	privateSrc                   // the source goes through the stage
	sharedDst                    // peers may write the destination in the heap
	privateDst                   // the rank collects results from the peers' stages
	heapStage                    // the stage is borrowed, and is freed when the step ends
	lentSrc                      // peers have the kernel read the source
	lentDst                      // the rank has nothing to give, and the kernel may write its destination
	copyFailed                   // the kernel has refused the rank a copy; it is set before the closing barrier
)

// find returns a rank's post with that tag, or nil.
func (g *Group) find(index int, tag uint64) *post {
	reach := &g.rankStates[index].reach
	for at, number := index, uint32(0); number < 2 || number < reach.Load(); at, number = at+g.size, number+1 {
		if p := &g.posts[at]; p.tag.Load() == tag {
			return p
		}
	}
	return nil
}

// adoptPosts gives the call its two posts.
func (c *Call) adoptPosts() {
	c.number = uint16(c.rankStates[c.me].reach.Add(2) - 1)
	c.pair = [2]*post{c.postAt(c.me, c.number^1), c.postAt(c.me, c.number)}
}

func (g *Group) postAt(index int, number uint16) *post { return &g.posts[int(number)*g.size+index] }

func (c *Call) own() *post   { return c.pair[c.number&1] }
func (c *Call) other() *post { return c.pair[c.number&1^1] }

// postOf returns a peer's post in this step, once that has been found.
func (c *Call) postOf(index int) *post { return c.views[index].posts[c.number&1] }

// switchPosts turns to the other post, which the peers must have finished with.
func (c *Call) switchPosts() {
	c.number, c.retires = c.number^1, false
	c.previous, c.tag = c.tag, tagOf(c.seq, c.steps)
	c.steps++
}

// firstUser returns the first index, from one on, of a rank that has yet to finish with a post of this
// rank's, or else c.size.
func (c *Call) firstUser(own *post, index int) int {
	for tag := own.tag.Load(); tag != 0 && index < c.size; index++ {
		// Each peer had a post with this tag, so one that has none has finished.
		if p := c.find(index, tag); p != nil && p.finished.Load() != tag && c.peers.Left(c.ranks[index]) == nil {
			return index
		}
	}
	return c.size
}

// awaitVacancy waits until the peers have finished with the other post. They
// have all that they need for that, so it is short. Nobody rings for it.
func (c *Call) awaitVacancy() (err error) {
	if c.retires {
		return nil
	}
	const poll = 200 * time.Microsecond
	index := 0
	vacant := func() bool {
		if index = c.firstUser(c.other(), index); index == c.size {
			c.retires = true
			return true
		}
		err = c.peers.Failed()
		return err != nil
	}
	if liveness.Linger(c.patience, vacant) {
		return err
	}
	for !c.bell.Wait(ipc.Patience{}, poll, vacant) {
		if liveness.Closed(c.cancel) {
			return c.peers.Cancelled(c.ranks[index : index+1])
		}
	}
	return err
}
