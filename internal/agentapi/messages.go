// Package agentapi is the protocol on an agent's socket, and its client. Ranks,
// plugins and gorun's subcommands speak it.
//
// Each message is a wire.Frame. A request's Type is its method; the reply has
// the same ID and the type Reply or Failure. A request with ID 0 gets no reply.
// Requests are answered in any order. Bodies only ever gain fields.
package agentapi

import (
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Version is that of this protocol and of the shared-memory layouts that come
// with it. It rises only when one of them must change. Both ends have the same.
const Version = 1

// What the agent sends.
const (
	TypeReply   wire.Message[any]    = "reply"
	TypeFailure wire.Message[*Error] = "failure"
	// TypeNotice goes to the members of a world.
	TypeNotice wire.Message[Notice] = "notice"
)

// The requests of a world's members that have a reply.
const (
	// TypeJoin makes the connection a member of a world, without waiting for other ranks. The reply is Joined, with two
	// files: the node's heap and its board. When a rank's connection closes, the rank has left the world.
	TypeJoin wire.Message[Join] = "join"
	// TypeExchange has a payload. The reply is Exchanged, with the payloads end to end.
	TypeExchange wire.Message[Exchange] = "exchange"
	// TypeSegment gets one file of that size, or an ipc.SystemV if the world's heap is System V memory.
	TypeSegment wire.Message[Segment] = "segment"
	// TypeStartPlugin starts and attaches a plugin for this member, and gets PluginStarted. If the plugin dies or
	// freezes, the agent aborts the world and names it. It is shut down when the member's connection closes.
	TypeStartPlugin wire.Message[StartPlugin] = "start-plugin"
)

// Those that have none.
const (
	// TypeRelease gives up one hold on a segment.
	TypeRelease wire.Message[Segment] = "release"
	// TypeOpenComm tells the watchdog of a communicator.
	TypeOpenComm wire.Message[Comm] = "open-comm"
	// TypeCloseComm, which lists no members, sends the other members a NoticeLeft.
	TypeCloseComm wire.Message[Comm] = "close-comm"
	// TypeAbort sends a NoticeAbort to every member, the sender included.
	TypeAbort wire.Message[Notice] = "abort"
	// TypeBlame says that a call failed because of another rank.
	TypeBlame wire.Message[Blame] = "blame"
	// TypeWarn has the launcher print a text, once a job. It needs no TypeJoin.
	TypeWarn wire.Message[Warning] = "warn"
	// TypeTrace adds to the job's timeline.
	TypeTrace wire.Message[[]Span] = "trace"
	// TypeAudit reports calls that a vendor's backend has completed. If members differ, the job fails.
	TypeAudit wire.Message[[]*audit.Entry] = "audit"
)

// WorldComm is the ID of the communicator that holds every rank. The agent
// knows it without TypeOpenComm.
const WorldComm = 1

// NoRank stands where no rank is to blame.
const NoRank = backend.NoRank

// Error is the body of a failure.
type Error struct {
	Message string
	// Culprit is the world rank whose departure or abort caused it, or NoRank.
	Culprit int
	// TimedOut says that the request's own time-out ended it.
	TimedOut bool `json:",omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the error in the form that backends know.
func (e *Error) Unwrap() error { return &backend.RankError{Culprit: e.Culprit, Message: e.Message} }

// Join asks for membership.
type Join struct {
	// MinVersion and MaxVersion both hold the client's Version.
	MinVersion, MaxVersion int
	Rank                   int
	// Plugin is true for the plugin process of a rank that is in World.
	// Otherwise the rank's k-th Join enters world k, from 0.
	Plugin bool
	World  int
	// SystemV says that the client can use System V memory, which a node needs under a limit on file size.
	SystemV bool
}

// Joined describes the world. Notices that predate the Join follow it.
type Joined struct {
	Version int
	World   int
	// Nodes holds the node number of each rank.
	Nodes []int
	// Trace asks for TypeTrace.
	Trace bool
	// Address is this node's IP address on the network that joins the nodes,
	// and Secret authenticates links between ranks. Both are empty on one node.
	Address string
	Secret  []byte
}

// Exchange is one member's part in an allgather through the coordinator. Keys
// are local to the world. It fails if a member leaves the world, or its rank
// exits, without having taken part, or if the whole world is aborted.
type Exchange struct {
	Key string
	// Members holds world ranks. Nil means all.
	Members []int
}

// Exchanged holds the size of each member's payload.
type Exchanged struct {
	Sizes []int
}

// Segment names memory shared within one node and world.
type Segment struct {
	Name string
	Size int
}

// Comm describes a communicator.
type Comm struct {
	ID      uint64
	Members []int
}

// Kinds of notice.
const (
	// NoticeLeft says that Rank will do nothing more on Comm.
	NoticeLeft = "left"
	// NoticeAbort says that Comm has failed.
	NoticeAbort = "abort"
)

// Notice tells of an event that ends waits.
type Notice struct {
	Kind string
	// Comm is a communicator's ID, or 0 for all of the world's.
	Comm uint64
	// Rank is the world rank that left or is to blame, or NoRank.
	Rank int
	// Message is a whole clause that names the rank, such as
	// "rank 2 (host a, pid 71) exited with status 0".
	Message string
}

// Blame names the rank that made the sender fail.
type Blame struct {
	Culprit int
}

// Warning is a text for the user.
type Warning struct {
	Text string
}

// Span is one bar of the timeline.
type Span struct {
	Name   string
	Stream string
	// Start and End are Unix times in nanoseconds.
	Start, End int64
	Bytes      int
}

// StartPlugin asks for a plugin process.
type StartPlugin struct {
	Backend string
	// Environ, Dir and CPUs are the rank's, as they are now.
	Environ []string
	Dir     string
	CPUs    []int
	// Config is what the plugin opens its session with. Its Device is still the
	// launcher's number, and its Options still hold every key.
	Config backend.Config
	// Channel names the segment that holds the command and completion rings.
	Channel Segment
}

// PluginStarted describes an attached plugin.
type PluginStarted struct {
	Description backend.Description
	PID         int
}
