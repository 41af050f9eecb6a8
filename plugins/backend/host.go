package backend

import (
	"context"

	"github.com/gorun-hpc/gorun/ipc"
)

// Host is what gorun offers a backend. Only gorun implements it, so it may gain methods.
type Host interface {
	// Exchange is a slow allgather for set-up data, up to 1 MiB a member. Every
	// member passes the same key, used once, and the same world ranks. The result
	// is in members' order. It fails, naming the rank, if a member has left.
	Exchange(ctx context.Context, key string, members []int, data []byte) ([][]byte, error)
	// Segment maps size bytes of zeroed, page-aligned memory, shared with the
	// ranks of this node that ask for the same name. release unmaps it. The
	// memory and the name are freed when no rank holds them.
	Segment(ctx context.Context, name string, size int) (memory []byte, release func(), err error)
	// Watch follows the fate of the group with that ID, earlier events included; with 0,
	// only what befalls the whole world. changed, if not nil, is called after each
	// later event, never after Stop. It must not block, or call Watch or Stop.
	Watch(group uint64, changed func()) Watch
	// Node describes the machine that the rank runs on.
	Node() Node
}

// Node is what the ranks of one machine have in common.
type Node struct {
	// Heap holds every rank's SharedMemory buffers.
	Heap *ipc.Heap
	// Cores is the number of CPUs that the node's ranks have between them.
	Cores int
	// Patience suits waits for other processes of the node.
	Patience ipc.Patience
	// Address is the IP address at which other nodes reach this one, and Secret is known
	// to the job's ranks alone. Both are empty in a job of one node.
	Address string
	Secret  []byte
}

// Watch tells a backend when to give up waiting for peers. Its errors are
// [*RankError] values. Reading it takes no lock, so a spinning wait may do so.
type Watch interface {
	// Aborted returns why the group has failed, or nil.
	Aborted() error
	// AnyLeft reports whether Left returns an error for some rank of the world.
	AnyLeft() bool
	// Left returns why a world rank will do nothing more in the group, or nil.
	// What it did before stands, so look once more before failing a wait for it.
	Left(rank int) error
	// Stop ends the watch. Once all watches of a group have stopped, it cannot be watched again.
	Stop()
}

// NoRank stands where no rank is to blame.
const NoRank = -1

// RankError is a failure that reads the same on every rank. A backend returns one,
// wrapped or not, to have the job's failure put down to another rank.
type RankError struct {
	// Culprit is the world rank to blame, or NoRank.
	Culprit int
	// Message is a whole clause that names the culprit, such as "the link with rank 3 failed".
	Message string
}

func (e *RankError) Error() string { return e.Message }
