// Package relay spreads the frames that all of a job's nodes need through a tree, so that the coordinator sends each
// to a few nodes only.
//
// Such a frame is an entry, and an attempt's entries are numbered. A node passes each to its children over TLS, and
// tells the coordinator how many it has. The coordinator keeps them until all have. If a node falls behind, for
// whatever reason, the coordinator sends it the rest itself. So no node depends on another, and nobody has to tell
// a parent that is dead from one that is slow or behind a firewall.
package relay

import (
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// Messages to a node.
const (
	// typeOpen ends the last attempt's part in the tree, and holds the secret of the next.
	typeOpen  wire.Message[string]    = "relay.open"
	typeLeave wire.Message[wire.None] = "relay.leave"
	// typeBegin precedes the attempt's first frame, whose payload is entry 0. It lists the children's addresses.
	typeBegin wire.Message[[]string] = "relay.begin"
	// entryPrefix goes before the type of a frame that is an entry. The frame's ID is its number.
	entryPrefix = "relay.entry."
)

// Messages to the coordinator.
const (
	// TypeOpened holds the port at which the node awaits its parent, or 0.
	TypeOpened wire.Message[int] = "relay.opened"
	// TypeHave holds the number of entries that the node has.
	TypeHave wire.Message[uint32] = "relay.have"
)

// Open returns the frame that makes a node answer with [TypeOpened], before it answers any later frame.
func Open(secret string) wire.Frame { return typeOpen.Frame(secret) }

// Leave returns the frame that takes a node out of the last attempt's tree, and into no other.
func Leave() wire.Frame { return typeLeave.Frame(wire.None{}) }

// Children returns the places below one, in a tree of that many places that is filled level by level.
// Those below -1 are the root's.
func Children(place, places, fanout int) (first, end int) {
	return min((place+1)*fanout, places), min((place+2)*fanout, places)
}
