package coordinator

import (
	"crypto/rand"
	"net"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// relayPatience is how long a node may hold up what it passes on.
const relayPatience = 2 * time.Second

// isLarge reports whether the attempt has too many nodes for the coordinator to send each what all need.
func (c *coordinator) isLarge(t *attempt) bool { return len(t.nodes) > c.Spec.Nodes.TreeFanout() }

// openRelays has the nodes of a large attempt listen for each other. They answer before they answer their survey.
func (c *coordinator) openRelays(t *attempt) {
	secret := rand.Text()
	for _, n := range t.nodes {
		if c.isLarge(t) && !n.Local {
			n.peer.Send(relay.Open(secret))
		} else if n.inTree { // a late frame from its parent would reach this attempt
			n.peer.Send(relay.Leave())
		}
		n.relayPort, n.inTree = 0, c.isLarge(t) && !n.Local
	}
}

func (c *coordinator) newRelay(t *attempt) *relay.Root {
	members := make([]relay.Member, len(t.nodes))
	for i, n := range t.nodes {
		members[i].Send = n.peer.Send
		if c.isLarge(t) && n.inTree && n.relayPort != 0 {
			members[i].Address = net.JoinHostPort(t.address(n), strconv.Itoa(n.relayPort))
		}
	}
	return relay.NewRoot(members, c.Spec.Nodes.TreeFanout(), relayPatience)
}

// broadcaster returns the services' way to all nodes, which waits for begun. A small attempt has none.
func (c *coordinator) broadcaster(t *attempt, begun <-chan struct{}) func(wire.Frame) {
	if !c.isLarge(t) {
		return nil
	}
	return func(f wire.Frame) {
		<-begun
		t.relay.Broadcast(f)
	}
}

func (t *attempt) confirm(n *node, entries uint32) {
	if t.relay != nil {
		t.relay.Confirm(int(n.index.Load()), entries)
	}
}

// specForNodes leaves out what only the coordinator reads, and what grows with the job.
func specForNodes(whole *job.Spec) *job.Spec {
	spec := *whole
	spec.Nodes.Hosts = nil
	return &spec
}
