package shm

import (
	"context"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/tcp"
)

// protocol names the layout of the segment, the frames and the algorithms, which all members must share.
const protocol = "3"

// comm is one rank's side of a communicator.
type comm struct {
	topology
	host  backend.Host
	peers *liveness.Group
	local *intranode.Group
	unmap func()
	// mesh is nil if all members are on one node.
	mesh *tcp.Mesh

	calls   pool[call]
	batches pool[batch]

	// wakeMu keeps wake away from a communicator that is being built or freed.
	wakeMu sync.Mutex
	usable bool
}

func (s *session) join(ctx context.Context, group backend.Group) (_ *comm, err error) {
	c := &comm{topology: newTopology(group, s.config.Nodes), host: s.config.Host}
	var listener *tcp.Listener
	if len(c.nodes) > 1 {
		if listener, err = s.listen(); err != nil {
			return nil, fmt.Errorf("shm: %w", err)
		}
	}
	name := fmt.Sprintf("shm/%s/%d", protocol, group.ID)
	segment, unmap, err := c.host.Segment(ctx, name, intranode.SegmentSize(len(c.neighbours)))
	if err != nil {
		return nil, fmt.Errorf("shm: %w", err)
	}
	c.unmap, c.peers = unmap, liveness.Watch(c.host, group, c.wake)
	c.local = intranode.New(intranode.Config{
		Peers: c.peers, Ranks: c.neighbours, Index: c.seats[c.rank].index,
		Segment: segment, Heap: c.host.Node().Heap, Patience: s.patience(),
		Cores: c.host.Node().Cores / max(s.config.LocalSize, 1),
	})
	address := ""
	if listener != nil {
		c.mesh, address = listener.Open(c.peers, s.patience()), listener.Address()
	}
	c.calls.init(c.newCall, intranode.MaxCalls)
	c.batches.init(c.newBatch, math.MaxInt)
	c.setUsable(true)
	if err := c.greet(ctx, address); err != nil {
		c.close(err)
		return nil, err
	}
	return c, nil
}

// patience is the node's, but for a crowded node. There a yield seldom reaches
// the rank that is waited for, and sleeping at once is faster.
func (s *session) patience() ipc.Patience {
	const crowded = 8 // ranks a core
	machine := s.config.Host.Node()
	if s.config.LocalSize > crowded*machine.Cores {
		return ipc.Patience{}
	}
	return machine.Patience
}

// greet waits for all members. After that the segment outlives any one of them, and links can be dialled.
func (c *comm) greet(ctx context.Context, address string) error {
	greetings, err := c.host.Exchange(ctx, fmt.Sprintf("shm/join/%d", c.peers.ID),
		c.peers.Members, []byte(protocol+" "+address))
	if err != nil {
		return err
	}
	for rank, greeting := range greetings {
		theirs, address, _ := strings.Cut(string(greeting), " ")
		if theirs != protocol {
			return fmt.Errorf("shm: %s speaks protocol %q and %s %q: "+
				"build all programs of a job with one version of gorun",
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
	calls, batches := c.calls.drain(), c.batches.drain()
	c.setUsable(false)
	c.peers.Stop()
	if c.mesh != nil {
		for _, k := range calls {
			k.remote.Close()
		}
		for _, b := range batches {
			b.remote.Close()
		}
		c.mesh.Close()
	}
	c.unmap()
}

// ended passes on an operation's result. A failure leaves the ranks out of step, so it fails the communicator.
func (c *comm) ended(err error) error {
	if err != nil {
		c.peers.Fail(err)
	}
	return err
}
