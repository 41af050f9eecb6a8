// Package nodeset is the seam between the coordinator and the ways in which
// agents come to be: as a child, through ssh or srun, or started by a scheduler.
package nodeset

import (
	"context"
	"io"
	"net/netip"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Fleet supplies a job's agents. Its methods are not called concurrently,
// except that a Node's Stream may be closed at any time.
type Fleet interface {
	// Form blocks until the nodes of an attempt are connected, and returns them
	// in node order. Attempts count from 0. A node that stays in the job keeps
	// its *Node and its stream. The coordinator closes the stream of a node that
	// it has lost, and Form never returns that node again: it goes on without
	// it, or fails with a job.Error.
	Form(ctx context.Context, attempt int) ([]*Node, error)
	// Changes reports what happens between calls of Form. It may be nil.
	Changes() <-chan Change
	// Close ends the fleet, and waits briefly for what it started. The
	// coordinator has closed the streams that Form gave it.
	Close() error
}

// Node is an agent that is ready for the coordinator's first frame. It waits
// for that frame without limit, and heartbeats begin with it.
type Node struct {
	Host job.Host
	// Address is the IP address or name at which the other nodes reach this one.
	// Empty means loopback in a job of one node, and the node's host name otherwise.
	Address string
	// Sources are the addresses from which the node's connections may come.
	Sources []netip.Addr
	// Stream leads to the agent. Close must end blocked reads and writes. The
	// error of a failed Read is shown as the reason why the node was lost.
	Stream io.ReadWriteCloser
	// Local marks this process's own agent, from [StartLocal]. It has gorun's
	// descriptor 0, and is timed by heartbeats only if the job may have other nodes.
	Local bool
	// Independent marks a node whose gorun has a command line of its own. It is
	// sent no Spec and no input, and prints its ranks' output itself.
	Independent bool
}

// Change is a node that has left, or one that wants to join.
type Change struct {
	// Left is the node that has gone, for the given Reason. The coordinator also
	// notices broken streams and missing heartbeats by itself.
	//
	// If Left is nil, a node is waiting: the coordinator stops the ranks and calls
	// Form, without spending a restart. Form discards the changes that it covers.
	Left   *Node
	Reason string
}

// IsLocal reports whether a host needs no login. It asks no name server,
// since the name may be an alias that only ssh knows.
func IsLocal(h job.Host) bool {
	return h.User == "" && h.Port == 0 && netif.IsOwnName(h.Name)
}
