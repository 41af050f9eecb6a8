package service

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

const (
	// sampleInterval is how often the boards are read, and so the error of every age.
	sampleInterval = 500 * time.Millisecond
	// suspectAfter is when an operation on a device is compared with those of other nodes.
	suspectAfter = 2 * time.Second
)

// The states of a rank that has not ended.
const (
	stateStarting    = "starting"
	stateRunning     = "running"
	stateStopped     = "stopped"
	stateUnreachable = "unreachable"
)

// nodeReport is what a node knows of its ranks.
type nodeReport struct {
	Ranks  []agentapi.RankStatus
	Worlds []worldReport
}

type worldReport struct {
	World   int
	Comms   map[uint64][]int
	Records []record
}

// stall tells the Center that operations are pending.
type stall struct {
	Longest time.Duration
	// Suspect asks that the ranks' records be compared.
	Suspect bool
}

// sample times the records on the boards until the node closes.
func (n *Node) sample() {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-n.done:
			return
		case <-ticker.C:
		}
		var s stall
		n.mu.Lock()
		for _, w := range n.worlds {
			records := n.readBoard(w)
			for _, r := range records {
				s.Longest = max(s.Longest, r.Age)
				s.Suspect = s.Suspect || r.Device && r.Age >= suspectAfter
			}
			s.Suspect = s.Suspect || findDisagreement(records) != nil
		}
		if s != (stall{}) && !n.clock.suspended() {
			n.tell(linkStalled, s)
		}
		n.mu.Unlock()
	}
}

// readBoard returns every record, each rank's oldest first. What a rank left pending is not.
func (n *Node) readBoard(w *nodeWorld) []record {
	present := map[int]bool{}
	for c := range w.members {
		present[c.rank] = present[c.rank] || !c.plugin
	}
	now, seen := n.clock.now(), map[recordID]time.Duration{}
	var records []record
	for localRank, rank := range n.local {
		for _, entry := range w.board.Snapshot(localRank) {
			r := record{Entry: entry, Rank: rank}
			if r.Pending = r.Pending && present[rank]; r.Pending {
				id := recordID{rank, r.Ticket}
				since, known := w.firstSeen[id]
				if !known {
					since = now
				}
				seen[id], r.Age = since, now-since
			}
			records = append(records, r)
		}
	}
	w.firstSeen = seen
	return records
}

func (n *Node) report() nodeReport {
	var report nodeReport
	for _, rank := range n.local {
		state := n.ranks[rank]
		status := agentapi.RankStatus{Rank: rank, Host: n.job.Hosts[n.config.Node], PID: state.pid, State: state.exit}
		switch {
		case state.exit != "":
		case state.pid == 0:
			status.State = stateStarting
		case isStopped(state.pid):
			status.State = stateStopped
		default:
			status.State = stateRunning
		}
		report.Ranks = append(report.Ranks, status)
	}
	for _, w := range n.worlds {
		world := worldReport{World: w.number, Comms: map[uint64][]int{}, Records: essential(n.readBoard(w))}
		for _, r := range world.Records {
			if members := w.membersOf(r.Comm); members != nil {
				world.Comms[r.Comm] = members
			}
		}
		report.Worlds = append(report.Worlds, world)
	}
	return report
}

// isStopped reports whether a signal or a debugger has stopped the process.
func isStopped(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // a process that has just ended is not stopped
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	return bytes.HasPrefix(afterName, []byte(" T")) || bytes.HasPrefix(afterName, []byte(" t"))
}
