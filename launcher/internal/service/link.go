package service

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
)

// Prefix begins the name of every message between the servers. Package nodeproto's version covers them.
const Prefix = "service."

// Owns reports whether f travels between a node server and the job server.
func Owns(f wire.Frame) bool { return strings.HasPrefix(f.Type, Prefix) }

// MaxGathered bounds the parts of one exchange together, leaving room in the frame for its body.
const MaxGathered = wire.MaxFrame - 4<<20

// Requests to the job server. The frame's ID is the ticket, which an [Answer] names. Data travels as the payload.
const (
	TypeExchange wire.Message[WorldPart] = Prefix + "exchange"
	// TypeMPIExchange carries the barriers of PMI and the fences of PMIx.
	TypeMPIExchange wire.Message[Part]                   = Prefix + "mpi-exchange"
	TypeMeet        wire.Message[agentapi.Meet]          = Prefix + "meet"
	TypeContinue    wire.Message[Round]                  = Prefix + "continue"
	TypeKV          wire.Message[agentapi.KV]            = Prefix + "kv"
	TypeStatus      wire.Message[agentapi.JobInfo]       = Prefix + "status"
	TypeStacks      wire.Message[agentapi.StacksRequest] = Prefix + "stacks"
	TypeTask        wire.Message[agentapi.TaskReport]    = Prefix + "task"
	// TypeFail is answered once the coordinator knows.
	TypeFail wire.Message[Failure] = Prefix + "fail"
)

// Messages to the job server that get no answer.
const (
	// TypeWithdraw holds the ticket of a request whose client has gone.
	TypeWithdraw wire.Message[uint32] = Prefix + "withdraw"
	// TypeOpenWorld holds the number of a world in which the node has members.
	TypeOpenWorld wire.Message[int]               = Prefix + "open-world"
	TypeNotice    wire.Message[Notice]            = Prefix + "notice"
	TypeLeftWorld wire.Message[LeftWorld]         = Prefix + "left-world"
	TypeLeftMeet  wire.Message[LeftMeet]          = Prefix + "left-meet"
	TypeExit      wire.Message[Exit]              = Prefix + "exit"
	TypeBlame     wire.Message[Blame]             = Prefix + "blame"
	TypeWarn      wire.Message[string]            = Prefix + "warn"
	TypeMPI       wire.Message[agentapi.MPIEvent] = Prefix + "mpi"
	TypeTrace     wire.Message[Spans]             = Prefix + "trace"
	TypeAudit     wire.Message[Audit]             = Prefix + "audit"
)

// Messages to a node server.
const (
	TypeAnswer  wire.Message[Answer]   = Prefix + "answer"
	TypeNotices wire.Message[[]Notice] = Prefix + "notices"
)

// Part is one rank's part in an exchange.
type Part struct {
	// Key and Members are as in agentapi.Exchange.
	Key     string
	Members Ranks
	Rank    int
	// Operation names the wait for the user.
	Operation string
	// Timeout, if positive, ends the wait. The part stays in the exchange.
	Timeout time.Duration
}

// WorldPart is a part in an exchange among the members of a world.
type WorldPart struct {
	Part
	World int
}

// Round is a part in a further round of the shell collective that began with the ticket Meet.
type Round struct {
	Part
	Meet uint32
}

// Answer settles requests with Error, or else with Body and Payload.
type Answer struct {
	// Tickets holds the requests by node.
	Tickets map[int][]uint32
	Body    json.RawMessage `json:",omitempty"`
	Error   *agentapi.Error `json:",omitempty"`
	Payload []byte          `json:"-"`
}

// Departure says that a rank will take no further part.
type Departure struct {
	Rank int
	// Message is a clause that names the rank.
	Message string
}

// LeftWorld is a departure from one world.
type LeftWorld struct {
	Departure
	World int
}

// LeftMeet is a departure from the shell collective that began with the ticket Meet.
type LeftMeet struct {
	Departure
	Meet uint32
}

// Exit is a departure from everything.
type Exit struct {
	Departure
	// Clean says that the rank exited with status 0.
	Clean bool
}

// Notice is news for the members of a world.
type Notice struct {
	agentapi.Notice
	World int
	// Members limits who is told. Nil means everybody.
	Members Ranks `json:",omitempty"`
}

// AbortNotice fails a whole world. culprit may be agentapi.NoRank.
func AbortNotice(world, culprit int, message string) Notice {
	return Notice{World: world, Notice: agentapi.Notice{Kind: agentapi.NoticeAbort, Rank: culprit, Message: message}}
}

// Failure is a reason to end the job that is not a rank's exit.
type Failure struct {
	// Rank is to blame, or is agentapi.NoRank.
	Rank int
	// Code is the job's exit code. MPI_Abort may make it 0.
	Code int
	// Message is a whole clause, and may have several lines.
	Message string
	// Stacks are those of a hang, which Message shows.
	Stacks []stack.Group `json:"-"`
	// Waited is for how long the job is known to have hung.
	Waited time.Duration `json:"-"`
}

// Blame says that a call of Rank failed because of Culprit.
type Blame struct{ Rank, Culprit int }

// Spans are bars of one rank's timeline.
type Spans struct {
	Rank  int
	Spans []agentapi.Span
}

// Audit says whose agentapi.TypeAudit the payload holds the body of.
type Audit struct{ World, Rank int }
