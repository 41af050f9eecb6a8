// Package service holds the services of one attempt of a job.
//
// A [Node] runs in each agent. It serves package control on the agent's socket,
// owns the node's shared memory and wires MPI programs. The [Center] runs in the
// coordinator and does whatever spans nodes: exchanges, the key-value store,
// notices, the watchdog and the timeline. The launcher relays frames between
// them, in order and unread.
//
// Nothing is allocated for a world until a rank joins it.
package service

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// Job describes one attempt. The Center and every Node get the same.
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
	// Trace asks ranks to report their operations.
	Trace bool
}

func (j *Job) size() int { return len(j.Nodes) }

func (j *Job) hasRank(rank int) bool { return rank >= 0 && rank < j.size() }

func (j *Job) ranksOn(node int) []int {
	var ranks []int
	for rank, at := range j.Nodes {
		if at == node {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (j *Job) allRanks() []int {
	ranks := make([]int, j.size())
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

func (j *Job) app(rank int) int {
	if j.Apps == nil {
		return 0
	}
	return j.Apps[rank]
}

// nameRank returns the subject of a sentence about a rank. pid may be 0.
func (j *Job) nameRank(rank, pid int) string {
	host := j.Hosts[j.Nodes[rank]]
	if pid == 0 {
		return fmt.Sprintf("rank %d (host %s)", rank, host)
	}
	return fmt.Sprintf("rank %d (host %s, pid %d)", rank, host, pid)
}

// refusal returns an error that blames no rank.
func refusal(format string, args ...any) *agentapi.Error {
	return &agentapi.Error{Message: fmt.Sprintf(format, args...), Culprit: agentapi.NoRank}
}
