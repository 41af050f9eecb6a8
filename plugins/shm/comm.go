package shm

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/member"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/mesh"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/node"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/peers"
)

// protocol names the layout of the segment, the frames and the algorithms, which all members must share.
const protocol = "1"

// comm is one rank's side of a communicator.
type comm struct {
	topology
	member *member.Member
	peers  *peers.Group
	local  *node.Group
	unmap  func()
	// mesh is nil if all members are on one node.
	mesh *mesh.Mesh

	mu          sync.Mutex
	idle        []*call
	calls       int // in progress
	collectives int // of those
	drained     sync.Cond
	// wakeMu keeps wake away from a communicator that is being built or freed.
	wakeMu sync.Mutex
	usable bool
}

func (s *session) join(ctx context.Context, group backend.Group) (_ *comm, err error) {
	c := &comm{topology: newTopology(group, s.member.Nodes), member: s.member}
	c.drained.L = &c.mu
	var listener *mesh.Listener
	if len(c.nodes) > 1 {
		if listener, err = s.listen(); err != nil {
			return nil, fmt.Errorf("shm: %w", err)
		}
	}
	name := fmt.Sprintf("shm/%s/%d", protocol, group.ID)
	segment, unmap, err := s.member.Segment(ctx, name, node.SegmentSize(len(c.neighbours)))
	if err != nil {
		return nil, fmt.Errorf("shm: %w", err)
	}
	c.unmap, c.peers = unmap, peers.Watch(s.member, group, c.wake)
	c.local = node.New(node.Config{
		Peers: c.peers, Ranks: c.neighbours, Index: c.seats[c.rank].index,
		Segment: segment, Heap: s.member.Heap, Patience: s.member.Patience,
	})
	address := ""
	if listener != nil {
		c.mesh, address = listener.Open(c.peers, s.member.Patience), listener.Address()
	}
	c.setUsable(true)
	if err := c.greet(ctx, address); err != nil {
		c.close(err)
		return nil, err
	}
	return c, nil
}

// greet waits for all members. After that the segment outlives any one of them, and links can be dialled.
func (c *comm) greet(ctx context.Context, address string) error {
	greetings, err := c.member.Exchange(ctx, fmt.Sprintf("shm/join/%d", c.peers.ID), c.peers.Members, []byte(protocol+" "+address))
	if err != nil {
		return err
	}
	for rank, greeting := range greetings {
		theirs, address, _ := strings.Cut(string(greeting), " ")
		if theirs != protocol {
			return fmt.Errorf("shm: %s speaks protocol %q and %s %q: build all programs of a job with one version of gorun",
				c.peers.Name(rank), theirs, c.peers.Name(c.rank), protocol)
		}
		if c.mesh != nil {
			c.mesh.Addresses = append(c.mesh.Addresses, address)
		}
	}
	return nil
}

func (c *comm) setUsable(usable bool) {
	c.wakeMu.Lock()
	defer c.wakeMu.Unlock()
	c.usable = usable
}

func (c *comm) wake() {
	c.wakeMu.Lock()
	defer c.wakeMu.Unlock()
	if !c.usable {
		return
	}
	c.local.Wake()
	if c.mesh != nil {
		c.mesh.Wake()
	}
}

// close ends the calls in progress with cause, and frees the communicator.
func (c *comm) close(cause error) {
	c.peers.Fail(cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.calls > 0 {
		c.drained.Wait()
	}
	c.setUsable(false)
	c.peers.Stop()
	if c.mesh != nil {
		for _, idle := range c.idle {
			idle.remote.Close()
		}
		c.mesh.Close()
	}
	c.idle = nil
	c.unmap()
}

// call is what one operation needs while it runs. Calls are kept for reuse, so that operations do not allocate.
type call struct {
	*comm
	op     *backend.Op
	steps  *node.Call
	remote *mesh.Exchange
	// shares and sends are by rank, the other two by index within the node.
	shares, sends, localShares, localSends []node.Span
	across
}

func (c *comm) submit(op *backend.Op) (err error) {
	collective := 1
	if op.Kind == backend.Batch {
		collective = 0
	}
	k, err := c.takeCall(collective)
	if err != nil {
		return err
	}
	if k.op = op; collective == 1 {
		err = k.collective()
	} else {
		err = k.batch()
	}
	k.op = nil
	if err != nil && !errors.Is(err, backend.ErrRefused) {
		c.peers.Fail(err)
	}
	c.mu.Lock()
	c.idle, c.calls, c.collectives = append(c.idle, k), c.calls-1, c.collectives-collective
	c.mu.Unlock()
	c.drained.Signal()
	return err
}

func (c *comm) takeCall(collective int) (k *call, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.peers.Failed(); err != nil {
		return nil, err
	}
	if c.collectives+collective > node.MaxCalls {
		return nil, fmt.Errorf("shm: over %d collectives are in progress at once on one communicator: use fewer streams", node.MaxCalls)
	}
	c.calls, c.collectives = c.calls+1, c.collectives+collective
	if last := len(c.idle) - 1; last >= 0 {
		k, c.idle = c.idle[last], c.idle[:last]
		return k, nil
	}
	k = &call{comm: c, steps: c.local.NewCall(), shares: make([]node.Span, len(c.seats)), sends: make([]node.Span, len(c.seats))}
	if c.mesh != nil {
		k.remote = c.mesh.NewExchange()
		k.localShares, k.localSends = make([]node.Span, len(c.neighbours)), make([]node.Span, len(c.neighbours))
	}
	return k, nil
}

// batch runs a Batch.
func (k *call) batch() error {
	transfers, near := k.op.Transfers, 0
	for i := range transfers {
		if transfers[i].Buffer.Space == backend.DeviceMemory {
			return errDeviceBuffer
		}
	}
	for i := range transfers {
		if t := &transfers[i]; k.isNeighbour(t.Peer) {
			k.steps.Add(t, k.seats[t.Peer].index)
			near++
		} else {
			k.remote.Add(t)
		}
	}
	switch near {
	case len(transfers):
		return k.steps.Transfer(k.op.Cancel)
	case 0:
		return k.remote.Run(k.op.Cancel)
	}
	// No one wait covers both shared memory and sockets.
	if k.remoteDone == nil {
		k.remoteDone = make(chan error, 1)
	}
	go func() { k.remoteDone <- k.remote.Run(k.op.Cancel) }()
	if err := k.steps.Transfer(k.op.Cancel); err != nil {
		k.peers.Fail(err)
		<-k.remoteDone
		return err
	}
	return <-k.remoteDone
}
