package relay

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

const (
	// slowestRate, in bytes a second, is how fast a node is expected to pass entries on to each child.
	slowestRate = 1 << 20
	// mostOwed bounds the bytes on their way to adopted nodes. Where a whole tree is slow, adopting
	// it at once would add to the load.
	mostOwed = 16 << 20
)

// Member is one of an attempt's nodes.
type Member struct {
	// Send takes a frame to the node, and does not block.
	Send func(wire.Frame)
	// Address is where the node awaits its parent. Without one it stays outside the tree, and gets plain frames.
	Address string
}

// Root is the coordinator's end of one attempt's tree. Its methods may be called concurrently.
type Root struct {
	patience time.Duration
	nodes    []*follower

	mu sync.Mutex
	// kept holds the latest entries, of next in all.
	kept   []entry
	next   uint32
	review *time.Timer // nil while no entry is kept
}

// follower is what the root knows of a node.
type follower struct {
	Member
	children []string
	// hops counts the nodes between it and the root.
	hops int
	have uint32
	// owed counts the bytes that it was sent on its adoption, until it has owedUntil entries.
	owed      int
	owedUntil uint32
}

type entry struct {
	wire.Frame
	// hop is how long each node on the way may take over it.
	hop time.Duration
	// moved is when it was sent, or last reached a node. A tree that is merely slow is not given up.
	moved time.Time
}

// NewRoot arranges the nodes. patience is how long each node on the way may hold up a small entry.
func NewRoot(members []Member, fanout int, patience time.Duration) *Root {
	r := &Root{patience: patience}
	var tree []*follower
	for _, m := range members {
		f := &follower{Member: m}
		r.nodes = append(r.nodes, f)
		if m.Address != "" {
			tree = append(tree, f)
		}
	}
	for i, parent := range tree {
		first, end := Children(i, len(tree), fanout)
		for _, child := range tree[first:end] {
			parent.children, child.hops = append(parent.children, child.Address), parent.hops+1
		}
	}
	return r
}

// Begin sends each node its first frame, with a payload that they all share. A node acts on no entry, and on
// no later frame from the coordinator, before that frame.
func (r *Root) Begin(first []wire.Frame, payload []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, n := range r.nodes {
		if n.Address == "" {
			n.Send(first[i].With(0, payload))
		} else {
			n.Send(typeBegin.Frame(n.children))
			n.Send(first[i])
		}
	}
	r.publish(wire.Frame{Payload: payload})
}

// Broadcast takes a frame without an ID to every node, once and in order. It may overtake frames that were sent
// to a node directly, or be overtaken by them.
func (r *Root) Broadcast(f wire.Frame) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range r.nodes {
		if n.Address == "" {
			n.Send(f)
		}
	}
	r.publish(f)
}

func (r *Root) publish(f wire.Frame) {
	f.Type, f.ID = entryPrefix+f.Type, r.next
	r.next++
	relayed := false
	for _, n := range r.nodes {
		if n.hops > 0 {
			relayed = true
		} else if n.Address != "" {
			n.Send(f)
		}
	}
	if !relayed {
		return
	}
	passing := time.Duration(len(f.Body)+len(f.Payload)) * time.Second / slowestRate
	r.kept = append(r.kept, entry{f, r.patience + passing, time.Now()})
	if r.review == nil {
		r.review = time.AfterFunc(confirmEvery, r.catchUp)
	}
}

// Confirm handles a node's [TypeHave].
func (r *Root) Confirm(node int, have uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if have = min(have, r.next); node >= len(r.nodes) || have <= r.nodes[node].have {
		return
	}
	firstKept := r.next - uint32(len(r.kept))
	for number := max(r.nodes[node].have, firstKept); number < have; number++ {
		r.kept[number-firstKept].moved = time.Now()
	}
	r.nodes[node].have = have
}

// catchUp adopts the nodes that are behind, and forgets the entries that all others have. A node gets more time than
// its parent, which passes on what it is sent when it has been adopted.
func (r *Root) catchUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	needed, owed := 0, 0
	for _, n := range r.nodes {
		if n.have < n.owedUntil {
			owed += n.owed
		}
	}
	for _, n := range r.nodes {
		if n.hops == 0 || n.have == r.next {
			continue
		}
		lacking := r.kept[len(r.kept)-int(r.next-n.have):]
		if owed >= mostOwed || time.Since(lacking[0].moved) < time.Duration(n.hops)*lacking[0].hop {
			needed = max(needed, len(lacking))
			continue
		}
		n.hops, n.owedUntil = 0, r.next
		for _, e := range lacking {
			n.Send(e.Frame)
			n.owed += len(e.Body) + len(e.Payload)
		}
		owed += n.owed
	}
	clear(r.kept[:len(r.kept)-needed])
	r.kept = r.kept[len(r.kept)-needed:]
	if needed == 0 {
		r.review = nil
	} else {
		r.review.Reset(confirmEvery)
	}
}

// Close ends the sending of entries.
func (r *Root) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.nodes = nil
}
