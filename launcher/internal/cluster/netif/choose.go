package netif

import (
	"net/netip"
	"slices"
)

// Choose returns, for each node, the address that its peers should dial:
//
//  1. the pinned one;
//  2. loopback, if all nodes share one network stack;
//  3. its address in the fastest subnet that all nodes are on, unless the
//     network over which they joined the job is known, and as fast;
//  4. the one by which it joined the job;
//  5. the first that it prefers.
func Choose(nodes []Node) []string {
	chosen := joinedBy(nodes)
	if shared := fastestShared(nodes); shared != nil &&
		(slices.Contains(chosen, Address{}) || slowest(shared) > slowest(chosen)) {
		chosen = shared
	}
	oneStack := !slices.ContainsFunc(nodes, func(n Node) bool { return n.Stack == "" || n.Stack != nodes[0].Stack })
	addresses := make([]string, len(nodes))
	for i, node := range nodes {
		switch {
		case node.Pinned != "":
			addresses[i] = node.Pinned
		case oneStack || len(node.Addresses) == 0:
			addresses[i] = "127.0.0.1"
		case chosen[i] != Address{}:
			addresses[i] = chosen[i].Prefix.Addr().String()
		default:
			addresses[i] = node.Addresses[0].Prefix.Addr().String()
		}
	}
	return addresses
}

// joinedBy returns each node's address on a connection between two machines,
// or a zero Address. For the coordinator's machine, the other nodes tell it.
func joinedBy(nodes []Node) []Address {
	dialed := map[netip.Addr]bool{}
	for _, node := range nodes {
		if node.crossed() {
			dialed[node.Remote] = true
		}
	}
	found := make([]Address, len(nodes))
	for i, node := range nodes {
		crossed := node.crossed()
		if j := slices.IndexFunc(node.Addresses, func(a Address) bool {
			return crossed && a.Prefix.Addr() == node.Local || !crossed && dialed[a.Prefix.Addr()]
		}); j >= 0 {
			found[i] = node.Addresses[j]
		}
	}
	return found
}

// crossed reports whether the node's connection is known to leave its machine.
func (n Node) crossed() bool {
	return n.Remote.IsValid() && !n.Remote.IsLoopback() &&
		!slices.ContainsFunc(n.Addresses, func(a Address) bool { return a.Prefix.Addr() == n.Remote })
}

// fastestShared returns each node's address in the best subnet that joins them all, or nil.
func fastestShared(nodes []Node) []Address {
	if len(nodes) == 0 {
		return nil
	}
	var best []Address
	for _, candidate := range nodes[0].Addresses {
		if found := within(nodes, candidate.Prefix.Masked()); found != nil &&
			(best == nil || slowest(found) > slowest(best)) {
			best = found
		}
	}
	return best
}

// within returns each node's address in subnet. It returns nil if a node has
// none, or if two machines have the same one, as with a container bridge.
func within(nodes []Node, subnet netip.Prefix) []Address {
	var found []Address
	owners := map[netip.Addr]string{}
	for _, node := range nodes {
		i := slices.IndexFunc(node.Addresses, func(a Address) bool {
			return a.Prefix.Masked() == subnet && !a.hostOnly()
		})
		if i < 0 {
			return nil
		}
		addr := node.Addresses[i].Prefix.Addr()
		if owner, taken := owners[addr]; taken && owner != node.Stack {
			return nil
		}
		owners[addr] = node.Stack
		found = append(found, node.Addresses[i])
	}
	return found
}

func slowest(addresses []Address) int {
	return slices.MinFunc(addresses, func(a, b Address) int { return a.Speed - b.Speed }).Speed
}
