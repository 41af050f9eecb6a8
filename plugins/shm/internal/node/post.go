package node

// Every step of a collective starts with each rank publishing a post: the
// step's tag, a signature of its arguments, and where its data is. Peers find
// the post by the tag. It is normally the home post of that tag. If an earlier
// collective still holds that one, the rank takes a spare, so a waiting
// collective holds up no other.
//
// A post and its stage are reused only when every peer has finished the step.
// Peers say so in their next post, which costs nothing; failing that, the rank
// reads the finished word of their posts.

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	homePosts = 8
	// MaxCalls is the number of collectives that one rank may be in at once on one communicator.
	MaxCalls = 1000
	// postCount leaves room for posts that only the peers are still reading.
	postCount = 1024

	// inlineLimit is the number of bytes that travel inside a post.
	inlineLimit = 256

	// A stage is where a rank puts private data for its peers. Its two halves are used in turn.
	stageCount = 8
	minHalf    = 256 << 10
	maxCell    = 64 << 10
	noStage    = -1
)

// A tag holds the low bits of the collective's sequence number, then of the step's number, from 1.
const stepBits = 24

func tagOf(seq uint64, step int) uint64 { return seq<<stepBits | uint64(1+step%(1<<stepBits-1)) }

func homeOf(tag uint64) int { return int((tag>>stepBits + tag) % homePosts) }

// post is in shared memory. Its owner writes tag last, and after that only round and finished.
type post struct {
	tag atomic.Uint64
	// previous is the tag of the step that the owner finished last.
	previous  uint64
	signature uint64
	// round counts the barriers that the owner has reached in this step.
	round atomic.Uint32
	flags flags
	stage int16
	// body holds data, or else places.
	body [inlineLimit]byte
	_    [3*linePair - 32 - inlineLimit]byte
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
	heapStage                    // every stage of the segment was taken
)

func (g *Group) post(number, index int) *post { return &g.posts[number*g.size+index] }

// find returns a rank's post with that tag, or nil.
func (g *Group) find(index int, tag uint64) *post {
	if p := g.post(homeOf(tag), index); p.tag.Load() == tag {
		return p
	}
	for spare := range int(g.desks[index].reach.Load()) {
		if p := g.post(homePosts+spare, index); p.tag.Load() == tag {
			return p
		}
	}
	return nil
}

// ledger is a rank's private record of its posts and stages.
type ledger struct {
	mu      sync.Mutex
	entries []entry // by post
	// holders gives the claim that last took each stage.
	holders [stageCount]claim
	// last is the claim that ended last.
	last claim
}

// entry says which step has a post.
type entry struct {
	// tag is 0 once every rank is known to have finished the step.
	tag uint64
	// active says that this rank has not finished it.
	active bool
}

// claim is one step's hold on a post.
type claim struct {
	tag    uint64
	number int
}

// claim takes a post, and if asked a stage, which is noStage if none is free.
// It also returns the claim that ended last.
func (g *Group) claim(tag uint64, wantStage bool) (taken claim, stage int, previous claim, err error) {
	l := &g.ledger
	l.mu.Lock()
	taken = claim{tag, homeOf(tag)}
	for !g.vacant(taken.number) {
		var found bool
		if taken.number, found = g.spare(); !found {
			// Some peer is about to finish a step.
			l.mu.Unlock()
			if err := g.peers.Failed(); err != nil {
				return claim{}, 0, claim{}, err
			}
			runtime.Gosched()
			l.mu.Lock()
		}
	}
	l.entries[taken.number] = entry{tag: tag, active: true}
	if stage = noStage; wantStage {
		if stage = g.freeStage(); stage != noStage {
			l.holders[stage] = taken
		}
	}
	previous = l.last
	l.mu.Unlock()
	return taken, stage, previous, nil
}

// spare returns a vacant spare post. If there is none it returns a taken one.
func (g *Group) spare() (number int, found bool) {
	l := &g.ledger
	for number = homePosts; number < len(l.entries); number++ {
		if g.vacant(number) {
			return number, true
		}
	}
	if number == postCount {
		return number - 1, false
	}
	l.entries = append(l.entries, entry{})
	g.desks[g.me].reach.Store(uint32(len(l.entries) - homePosts))
	return number, true
}

func (g *Group) freeStage() int {
	l := &g.ledger
	released := func(holder claim) bool { return holder.tag == 0 || l.entries[holder.number].tag != holder.tag }
	// Collectives in a row use the first two stages in turn, without reading the peers' memory.
	for stage, holder := range l.holders[:2] {
		if released(holder) {
			return stage
		}
	}
	for stage, holder := range l.holders {
		if released(holder) || g.vacant(holder.number) {
			return stage
		}
	}
	return noStage
}

// vacant reports whether every rank has finished with one of this rank's posts.
func (g *Group) vacant(number int) bool {
	e := &g.ledger.entries[number]
	if e.tag == 0 {
		return true
	}
	if e.active {
		return false
	}
	for index := range g.size {
		// Each peer had a post with this tag, so one that has none has finished.
		if p := g.find(index, e.tag); p != nil && p.finished.Load() != e.tag {
			return false
		}
	}
	*e = entry{}
	return true
}

// release ends a claim. retired, unless zero, is one that every rank has finished.
func (g *Group) release(ended, retired claim) {
	g.post(ended.number, g.me).finished.Store(ended.tag)
	l := &g.ledger
	l.mu.Lock()
	l.entries[ended.number].active = false
	l.last = ended
	if e := &l.entries[retired.number]; e.tag == retired.tag {
		*e = entry{}
	}
	l.mu.Unlock()
}

// stageOf returns the stage that a rank's post names.
func (g *Group) stageOf(index int, p *post) ([]byte, error) {
	if p.flags&heapStage != 0 {
		return g.heap.Bytes(p.places().stage, 2*g.half)
	}
	if p.stage < 0 || p.stage >= stageCount {
		return nil, fmt.Errorf("%s has overwritten the memory that the ranks share", g.peers.Name(g.ranks[index]))
	}
	return g.stages[(int(p.stage)*g.size+index)*2*g.half:][:2*g.half], nil
}
