package relay

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

const (
	// confirmEvery spaces a node's TypeHave, and the root's looks at them.
	confirmEvery = 200 * time.Millisecond
	// writeTimeout is when a child that takes nothing is left to the root.
	writeTimeout = 30 * time.Second
)

// Node is a node's place in the tree. Its methods may be called concurrently.
type Node struct {
	up, deliver func(wire.Frame)

	mu     sync.Mutex
	branch *branch // nil outside a tree
}

// branch is the state of one attempt.
type branch struct {
	key *tlslink.Key
	// ended closes the listener and all connections.
	ended context.Context
	end   context.CancelFunc

	children []*queue.Queue[wire.Frame]
	// begun says that typeBegin has come, and started that the first frame has been delivered.
	begun, started bool
	// held are the coordinator's frames from the first on, and early the entries, until it has.
	held, early []wire.Frame
	have        uint32
	confirming  bool
}

// NewNode returns a Node that sends to the coordinator through up, and gives deliver all that is meant for this
// node. Neither may block.
func NewNode(up, deliver func(wire.Frame)) *Node { return &Node{up: up, deliver: deliver} }

// Receive takes every frame that comes from the coordinator.
func (n *Node) Receive(f wire.Frame) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch b := n.branch; {
	case typeOpen.Is(f):
		return wire.Router{typeOpen.To(n.open)}.Dispatch(f)
	case typeLeave.Is(f):
		n.leave()
	case b == nil:
		n.deliver(f)
	case typeBegin.Is(f):
		return wire.Router{typeBegin.To(b.begin)}.Dispatch(f)
	case strings.HasPrefix(f.Type, entryPrefix):
		n.take(f)
	case b.begun && !b.started:
		b.held = append(b.held, f)
		n.advance()
	default:
		n.deliver(f)
	}
	return nil
}

// Close frees the node's port and connections.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.leave()
}

func (n *Node) leave() {
	if n.branch != nil {
		n.branch.end()
		n.branch = nil
	}
}

func (n *Node) open(secret string) {
	n.leave()
	b := &branch{}
	b.ended, b.end = context.WithCancel(context.Background())
	var listener *tlslink.Listener
	var err error
	if b.key, err = tlslink.NewKey(secret); err == nil {
		listener, err = b.key.Listen(":0", func(parent net.Conn) { n.follow(b, parent) })
	}
	if err != nil { // the node does without the tree
		b.end()
		n.up(TypeOpened.Frame(0))
		return
	}
	context.AfterFunc(b.ended, func() { listener.Close() })
	n.branch = b
	n.up(TypeOpened.Frame(listener.Port()))
}

// follow takes entries from the parent for as long as they come.
func (n *Node) follow(b *branch, parent net.Conn) {
	defer parent.Close()
	defer context.AfterFunc(b.ended, func() { parent.Close() })()
	for conn := wire.NewConn(parent); ; {
		f, err := conn.Receive()
		if err != nil {
			return
		}
		n.mu.Lock()
		if n.branch == b {
			n.take(f)
		}
		n.mu.Unlock()
	}
}

// take drops an entry that has come before by the other way.
func (n *Node) take(f wire.Frame) {
	b := n.branch
	if f.ID != b.have {
		return
	}
	b.have++
	b.early = append(b.early, f)
	n.advance()
	if b.confirming {
		return
	}
	b.confirming = true
	time.AfterFunc(confirmEvery, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		b.confirming = false
		if n.branch == b {
			n.up(TypeHave.Frame(b.have))
		}
	})
}

// advance passes on and delivers the entries, once the attempt's first frame is there.
func (n *Node) advance() {
	b := n.branch
	if !b.started && len(b.held) == 0 {
		return
	}
	for _, f := range b.early {
		for _, child := range b.children {
			child.Put(f)
		}
		if b.started {
			f.Type, f.ID = strings.TrimPrefix(f.Type, entryPrefix), 0
			n.deliver(f)
			continue
		}
		b.held[0].Payload = f.Payload
		for _, direct := range b.held {
			n.deliver(direct)
		}
		b.started, b.held = true, nil
	}
	b.early = nil
}

func (b *branch) begin(children []string) {
	b.begun = true
	for _, address := range children {
		b.children = append(b.children, queue.New(b.feed(address)))
	}
}

// feed returns what sends entries to a child. After a failure it drops them, and the root steps in.
func (b *branch) feed(address string) func(wire.Frame) {
	var child net.Conn
	var frames *wire.Conn
	var err error
	return func(f wire.Frame) {
		if child == nil && err == nil {
			if child, err = b.key.Dial(b.ended, address); err == nil {
				frames = wire.NewConn(child)
				context.AfterFunc(b.ended, func() { child.Close() })
			}
		}
		if err == nil {
			_ = child.SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only if closed, as the write then does
			err = frames.Send(f)
		}
	}
}
