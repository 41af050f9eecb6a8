// Package backend is the contract between gorun and a collective backend.
//
// A [Backend] says what it is and opens a [Session] for one rank. The same code
// runs in a plugin process (plugins.Serve) or inside the rank ([Register]).
// gorun checks arguments, chooses streams, keeps order, watches for hangs and
// builds every operation that the backend does not declare from [Batch] and [Copy].
//
// Backend and Session never gain methods. The contract grows by struct fields
// whose zero value keeps the old meaning, and by kinds of operation, which a
// backend receives only if it declares them.
package backend

import (
	"context"
	"errors"
	"maps"
	"sync"
)

// Backend is a collective library. Its methods may be called concurrently.
type Backend interface {
	// Describe must be quick and must load no driver. It is called again after Probe and Open,
	// and may then list the devices as the driver does, and narrow the capabilities to what they support.
	Describe() Description
	// Probe loads the vendor's libraries and reports whether Open could work.
	Probe(ctx context.Context, options map[string]string) Status
	// Open prepares one rank's device. It must not wait for other ranks.
	Open(ctx context.Context, config Config) (Session, error)
}

// Session serves one rank.
//
// Any method may be called from any thread, while other methods run. Only
// Submit is never concurrent with itself, unless the backend is
// [Description.Synchronous]. An error from Submit or Poll, other than
// [ErrCapturing] and [ErrRefused], ends the session: gorun calls Abort.
type Session interface {
	// Alloc returns the address of size > 0 bytes of device memory, aligned to
	// at least 16. gorun adds offsets to it.
	Alloc(size int) (uint64, error)
	// Free releases memory that no unfinished operation uses.
	Free(addr uint64) error

	// NewStream returns a stream that lives until Close.
	NewStream(config StreamConfig) (Stream, error)
	// NewEvent returns an event that lives until Close and is recorded many times.
	NewEvent() (Event, error)
	// Poll reports, without blocking, whether the event's latest Record has been
	// reached. It also returns errors that the library found in the background.
	Poll(event Event) (bool, error)

	// Join creates a communicator. Every member calls it, and ranks join the
	// groups that they share in one order. It returns early if ctx ends.
	Join(ctx context.Context, group Group) (Comm, error)
	// Leave frees a communicator without unfinished operations. It must not wait for peers.
	Leave(comm Comm) error

	// Submit enqueues op on op.Stream and keeps neither op nor its slices.
	// Communication arrives in the order in which the program issued it.
	Submit(op *Op) error

	// Abort makes calls in progress, and later ones, return cause, and unblocks
	// the streams as far as the library allows. It may be called more than once.
	Abort(cause error)
	// Close frees everything. It must not wait for peers.
	Close() error
}

// Stream is a queue of operations that run in order. Where the vendor has a
// stream handle this is that handle, since programs launch their kernels on it.
type Stream uint64

// Event is a backend's name for a point in a stream.
type Event uint64

// Comm is a backend's name for a communicator.
type Comm uint64

// StreamConfig describes a stream to create.
type StreamConfig struct {
	// Default asks for the device's default stream. A backend that cannot use
	// it returns an ordinary stream. Other streams never synchronise with it by themselves.
	Default bool
	// HighPriority asks that the stream's work be scheduled before other work.
	HighPriority bool
}

// Group describes a communicator.
type Group struct {
	// ID is the same on every member, and unique among the world's groups.
	ID uint64
	// Members holds each member's world rank, in the order of the group's ranks.
	Members []int
	// Rank is the caller's index in Members.
	Rank int
}

// Config describes the rank that a session serves.
type Config struct {
	Rank, Size           int
	LocalRank, LocalSize int
	// Nodes holds the node number of each world rank.
	Nodes []int
	// Device indexes Description.Devices. It is -1 if there are none.
	Device int
	// ShareDevices says that other ranks may use the same device.
	ShareDevices bool
	// Options holds the --backend-opt pairs that Description.Options declares.
	Options map[string]string
	// Host offers gorun's services until Close returns.
	Host Host `json:"-"`
}

var (
	// ErrCapturing is Submit's answer to a Record on a stream that is being
	// captured into a graph. Nothing was enqueued, and the session goes on.
	ErrCapturing = errors.New("the stream is being captured into a graph")
	// ErrRefused, wrapped with the reason and the remedy, is Submit's answer to
	// an operation that it cannot take. Nothing was enqueued, and the session goes on,
	// except in the plugin process of a backend that is not [Description.Synchronous]:
	// there the rank has queued further operations already, so the session ends.
	ErrRefused = errors.New("refused")
)

var (
	registryMu sync.Mutex
	registry   = map[string]Backend{}
)

// Register links a backend into the program, so that it can run inside the
// rank. Call it from the backend package's init. It panics if name is taken.
func Register(name string, b Backend) {
	registryMu.Lock()
	defer registryMu.Unlock()
	if _, taken := registry[name]; taken {
		panic("backend: " + name + " is registered twice")
	}
	registry[name] = b
}

// Registered returns the linked backends by name.
func Registered() map[string]Backend {
	registryMu.Lock()
	defer registryMu.Unlock()
	return maps.Clone(registry)
}
