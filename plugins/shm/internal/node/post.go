package node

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
	"github.com/gorun-hpc/gorun/plugins/shm/internal/peers"
)

const (
	// MaxCalls is the number of collectives that one rank may be in at once on one communicator.
	MaxCalls  = 1024
	postCount = 2 * MaxCalls

	// inlineLimit is the number of bytes that travel inside a post.
	inlineLimit = 1024

	// A stage is where a rank puts private data for its peers. Its two halves are
	// used in turn. The first posts have one each; the others borrow from the heap.
	stageCount = 16
	minHalf    = 256 << 10
	maxCell    = 64 << 10
)

// A tag holds the low bits of the collective's sequence number, then of the step's number. It is never 0.
const stepBits = 24

func tagOf(seq, step uint64) uint64 { return seq<<stepBits | step<<1&(1<<stepBits-1) | 1 }

// post is in shared memory. Its owner writes tag last, and after that only round and finished.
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
	body [inlineLimit]byte
	_    [9*linePair - 32 - inlineLimit]byte
	// finished is tag once the owner no longer needs the peers' posts.
	finished atomic.Uint64
	_        [linePair - 8]byte
}

// places says where a rank's data is. Addresses are in the heap.
type places struct {
	src, srcSize uint64
	dst, dstSize uint64
	stage        uint64
	// longest is the size of the longest span that the rank deals.
	longest uint64
}

func (p *post) places() *places { return (*places)(unsafe.Pointer(&p.body)) }

type flags uint16

const (
	sharedSrc  flags = 1 << iota // peers read the source in the heap
	privateSrc                   // the source goes through the stage
	sharedDst                    // peers may write the destination in the heap
	privateDst                   // the rank collects results from the peers' stages
	heapStage                    // the stage is borrowed, and is freed when the step ends
)

// find returns a rank's post with that tag, or nil.
func (g *Group) find(index int, tag uint64) *post {
	for at, number := index, uint32(0); number < 2 || number < g.desks[index].reach.Load(); at, number = at+g.size, number+1 {
		if p := &g.posts[at]; p.tag.Load() == tag {
			return p
		}
	}
	return nil
}

// adoptPosts gives the call its two posts.
func (c *Call) adoptPosts() {
	second := int(c.desks[c.me].reach.Add(2)) - 1
	c.own, c.other, c.number = &c.posts[second*c.size+c.me], &c.posts[(second-1)*c.size+c.me], uint16(second)
}

// nextPost switches to the call's other post, once the peers have finished with it.
func (c *Call) nextPost() error {
	c.own, c.other, c.number = c.other, c.own, c.number^1
	c.finished = &c.own.finished
	c.previous, c.tag = c.tag, tagOf(c.seq, c.steps)
	c.steps++
	if c.retires {
		return nil
	}
	return c.awaitVacancy()
}

// awaitVacancy waits for peers that have all they need to finish, so it is short. Nobody rings for it.
func (c *Call) awaitVacancy() (err error) {
	const pause = 200 * time.Microsecond
	tag, index := c.own.tag.Load(), 0
	vacant := func() bool {
		for ; tag != 0 && index < c.size; index++ {
			// Each peer had a post with this tag, so one that has none has finished.
			if p := c.find(index, tag); p != nil && p.finished.Load() != tag && c.peers.Left(c.ranks[index]) == nil {
				err = c.peers.Failed()
				return err != nil
			}
		}
		return true
	}
	if peers.Linger(c.patience, vacant) {
		return err
	}
	for !c.bell.Wait(ipc.Patience{}, pause, vacant) {
		if peers.Closed(c.cancel) {
			return c.peers.Cancelled(c.ranks[index : index+1])
		}
	}
	return err
}

// stageAt returns the stage of one of a rank's first posts.
func (g *Group) stageAt(index int, number uint16) []byte {
	return g.stages[(int(number)*g.size+index)*2*g.half:][:2*g.half]
}
