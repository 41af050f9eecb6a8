package agentapi

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// The requests of gorun's subcommands. They need no TypeJoin.
const (
	// TypeMeet, with a payload, is a rank's part in its next shell collective. The reply is Met, with the payloads end
	// to end. A part whose connection closes before the others arrive is withdrawn.
	TypeMeet wire.Message[Meet] = "meet"
	// TypeContinue is a further round of a collective whose Met had More set, and is answered like TypeExchange.
	// Closing the connection fails the rounds that the rank has not taken part in.
	TypeContinue wire.Message[Continue] = "continue"
	// TypeKV uses the job's key-value store. Values travel as payloads.
	TypeKV wire.Message[KV] = "kv"
	// TypeDescribe gets JobInfo from the agent alone.
	TypeDescribe wire.Message[wire.None] = "describe"
	// TypeStatus asks every node about its ranks, and gets Status.
	TypeStatus wire.Message[wire.None] = "status"
	// TypeStacks reads the stacks of every node's ranks, and gets a list of stack.Group.
	TypeStacks wire.Message[StacksRequest] = "stacks"
)

// StacksRequest says what to read beside each rank's main thread.
type StacksRequest struct{ Threads, Children bool }

// Limits of the key-value store, in bytes.
const (
	MaxKey   = 1 << 10
	MaxValue = 1 << 20
	MaxStore = 256 << 20
)

// Meet describes a shell collective.
type Meet struct {
	Rank int
	// Operation is a phrase such as "bcast from rank 0". Every member must give the same.
	Operation string
	// Local limits the members to the ranks of Rank's node.
	Local bool
	// More says that the payload is only the first part of the rank's data.
	More bool
	// Timeout, if positive, withdraws the part after that long.
	Timeout time.Duration
}

// Met describes the members' parts, in rank order.
type Met struct {
	Members []int
	Sizes   []int
	// More lists the ranks that set Meet.More.
	More []int
}

// Continue describes a further round of a shell collective.
type Continue struct {
	Round int
	// Timeout, if positive, bounds the wait for the other members.
	Timeout time.Duration
}

// Actions on the key-value store.
const (
	// KVPut stores the payload.
	KVPut = "put"
	// KVAdd adds the payload to the value, both decimal integers, and replies with the sum.
	KVAdd = "add"
	// KVGet replies with the value, and fails if there is none.
	KVGet = "get"
	// KVWait replies with the value as soon as there is one.
	KVWait = "wait"
)

// KV is an action on one key.
type KV struct {
	Rank   int
	Action string
	Key    []byte
	// Local picks the store of Rank's node in place of the job's.
	Local bool
	// Timeout, if positive, bounds KVWait.
	Timeout time.Duration
}

// JobInfo describes a job as one of its agents sees it.
type JobInfo struct {
	ID      string    `json:"id"`
	Attempt int       `json:"attempt"`
	Ranks   int       `json:"ranks"`
	Nodes   int       `json:"nodes"`
	Started time.Time `json:"started"`
	Command []string  `json:"command"`
	// Suspended says that the job was stopped with Ctrl-Z.
	Suspended bool `json:"suspended"`
	// Starting says that the attempt's ranks have yet to be started.
	Starting bool `json:"starting"`
}

// Status describes a job's ranks.
type Status struct {
	Job       JobInfo      `json:"job"`
	Ranks     []RankStatus `json:"ranks"`
	Straggler *Straggler   `json:"straggler,omitempty"`
	// Earlier holds the latest attempts that have ended, and LostSeconds what all of them have cost.
	Earlier     []PastAttempt `json:"earlier_attempts,omitempty"`
	LostSeconds float64       `json:"lost_seconds,omitempty"`
}

// Straggler is a rank that the others keep waiting for.
type Straggler struct {
	Rank int `json:"rank"`
	// They have waited for Seconds, in that many Operations, during the last Period seconds.
	Seconds    float64 `json:"seconds"`
	Operations int     `json:"operations"`
	Period     float64 `json:"period"`
}

// RankStatus describes one rank.
type RankStatus struct {
	Rank int    `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// State is "starting", "running", "stopped", "unreachable", or how the rank ended.
	State string `json:"state"`
	Waits []Wait `json:"waits,omitempty"`
	// LastWait is an operation of NCCL or Gloo that was unfinished when the rank ended or closed its communicator.
	// Its Seconds run to that moment, and its For is as of now.
	LastWait *Wait `json:"last_wait,omitempty"`
}

// Wait is an operation that a rank has started and not finished.
type Wait struct {
	Operation string  `json:"operation"`
	Seconds   float64 `json:"seconds"`
	// For lists the ranks that have not reached the operation.
	For []int `json:"for,omitempty"`
	// Unlisted counts further such ranks, in a job whose lists would hold over a million in all.
	Unlisted int `json:"unlisted,omitempty"`
}
