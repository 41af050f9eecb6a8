// Package service holds what the services of one attempt of a job have in common.
//
// The services are two programs. Package nodeserver runs in each agent: it serves package agentapi on the agent's
// socket, owns the node's shared memory and, through package mpi, wires MPI programs. Package jobserver runs in the
// coordinator and does whatever spans nodes: exchanges, notices, the key-value store, the watchdog and the timeline.
// The launcher relays the messages in link.go between them, in order and unread.
//
// Each server is a list of features. A new one is a file in the server's package and a line in that list.
package service

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// Job describes one attempt. Every server gets the same.
type Job struct {
	// ID holds neither a dot nor a slash.
	ID      string
	Attempt int
	// Nodes holds the node number of each rank.
	Nodes []int
	// Apps holds each rank's program number. Nil means one program.
	Apps []int
	// Hosts holds each node's name.
	Hosts []string
	// Command is what gorun ps shows.
	Command []string
	// Universe is MPI_UNIVERSE_SIZE. 0 is the number of ranks.
	Universe int
	// Trace asks ranks to report their operations.
	Trace bool
}

// AllNodes stands for the whole job where a node's number is expected.
const AllNodes = -1

// Size returns the number of ranks.
func (j *Job) Size() int { return len(j.Nodes) }

// HasRank reports whether the job has that rank.
func (j *Job) HasRank(rank int) bool { return rank >= 0 && rank < j.Size() }

// RanksOn returns the ranks of a node, or of [AllNodes], in ascending order.
func (j *Job) RanksOn(node int) []int {
	var ranks []int
	for rank, at := range j.Nodes {
		if at == node || node == AllNodes {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// UniverseSize returns MPI_UNIVERSE_SIZE.
func (j *Job) UniverseSize() int { return cmp.Or(j.Universe, j.Size()) }

// NameRank returns the subject of a sentence about a rank. pid may be 0.
func (j *Job) NameRank(rank, pid int) string { return nameRank(rank, j.Hosts[j.Nodes[rank]], pid) }

func nameRank(rank int, host string, pid int) string {
	if pid == 0 {
		return fmt.Sprintf("rank %d (host %s)", rank, host)
	}
	return fmt.Sprintf("rank %d (host %s, pid %d)", rank, host, pid)
}

// Describe returns the job as the server that keeps clock sees it.
func (j *Job) Describe(clock *Clock) agentapi.JobInfo {
	return agentapi.JobInfo{
		ID: j.ID, Attempt: j.Attempt, Ranks: j.Size(), Nodes: len(j.Hosts),
		Started: clock.started, Command: j.Command, Suspended: clock.Suspended(),
	}
}

// DescribeCalls groups ascending ranks by what they called. call takes an index of ranks.
func DescribeCalls(ranks []int, call func(i int) string) string {
	const maxGroups = 8
	var calls []string
	callers := map[string][]int{}
	for i, rank := range ranks {
		text := call(i)
		if callers[text] == nil {
			calls = append(calls, text)
		}
		callers[text] = append(callers[text], rank)
	}
	var clauses []string
	for _, text := range calls[:min(len(calls), maxGroups)] {
		clauses = append(clauses, textio.NameRanks(callers[text])+" called "+text)
	}
	if len(calls) > maxGroups {
		clauses = append(clauses, fmt.Sprintf("and %d other calls", len(calls)-maxGroups))
	}
	return strings.Join(clauses, "; ")
}

// Clock measures the time for which the job has not been suspended. Its owner's lock guards it.
type Clock struct {
	started time.Time
	before  time.Duration // up to the latest suspension
	resumed time.Time     // zero while suspended
}

// NewClock returns a running clock.
func NewClock() *Clock { return &Clock{started: time.Now(), resumed: time.Now()} }

// Suspended reports whether the clock stands still.
func (c *Clock) Suspended() bool { return c.resumed.IsZero() }

// Now returns how long the clock has run.
func (c *Clock) Now() time.Duration {
	if c.Suspended() {
		return c.before
	}
	return c.before + time.Since(c.resumed)
}

// SinceResumed returns how long the clock has run without a stop.
func (c *Clock) SinceResumed() time.Duration { return c.Now() - c.before }

// Suspend stops the clock, or starts it again.
func (c *Clock) Suspend(on bool) {
	c.before, c.resumed = c.Now(), time.Now()
	if on {
		c.resumed = time.Time{}
	}
}
