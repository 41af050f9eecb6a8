// Package watchdog works out who waits for whom, and which ranks disagree.
//
// Each node server reads the records that its ranks write on the board, and sends a [Stall] while any is pending.
// When that has lasted too long, or gorun status asks, the job server polls every node for a [Report] and joins them
// into a [Snapshot]. This package holds those messages and their analysis, and does no I/O.
package watchdog

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

const (
	// Interval is how often the boards are read, and so the error of every age.
	Interval = 500 * time.Millisecond
	// suspectAfter is when an operation on a device is compared with those of other nodes.
	suspectAfter = 2 * time.Second
)

// The states of a rank that has not ended.
const (
	Starting    = "starting"
	Running     = "running"
	Stopped     = "stopped"
	unreachable = "unreachable"
)

// The messages between the servers. A poll holds its number.
const (
	TypeStall  wire.Message[Stall]  = service.Prefix + "stall"
	TypePoll   wire.Message[int]    = service.Prefix + "poll"
	TypeReport wire.Message[Report] = service.Prefix + "report"
)

// Report is what a node knows of its ranks.
type Report struct {
	Poll    int
	Ranks   []agentapi.RankStatus
	Worlds  map[int]World
	Members []Member
}

// World holds records of one world, and the members of the communicators that they name.
type World struct {
	Comms   map[uint64]service.Ranks
	Records []Record
}

// Stall says that operations are pending, or may be.
type Stall struct {
	Longest time.Duration
	// Suspect asks that the ranks' records be compared.
	Suspect bool
	// Probed says that NCCL or Gloo is in use. Only a snapshot shows whether their operations wait.
	Probed bool
}

// Add takes account of a node's records of one world.
func (s *Stall) Add(records []Record) {
	for _, r := range records {
		s.Longest = max(s.Longest, r.Age)
		s.Suspect = s.Suspect || r.Device && r.Age >= suspectAfter
	}
	s.Suspect = s.Suspect || findDisagreement(records) != nil
}
