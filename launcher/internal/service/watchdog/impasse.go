package watchdog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

// Impasse is a hang as far as the counters show it. They are no proof alone, since ranks that post receives early
// and then compute look the same: [Findings.Confirms] has the rest.
type Impasse struct {
	// Reason is a clause. It is empty if there is no impasse.
	Reason string
	// doomed says that a collective can never complete. Otherwise the ranks wait in a cycle.
	doomed bool
	// left is the rank that has ended without issuing it, or agentapi.NoRank.
	left int
	// progress makes two impasses differ if an operation has begun between them.
	progress uint64
}

// Impasse finds a collective that can never complete, or else that all ranks wait for each other.
func (s *Snapshot) Impasse() Impasse {
	if slices.ContainsFunc(s.Ranks, func(r agentapi.RankStatus) bool { return r.State != Running && !hasEnded(r) }) {
		return Impasse{}
	}
	found := Impasse{left: agentapi.NoRank, progress: s.progress()}
	groups := groupMembers(s.members)
	for _, g := range groups {
		if found.Reason, found.left = s.doom(g); found.Reason != "" {
			found.doomed = true
			return found
		}
	}
	if slices.ContainsFunc(groups, group.inFlight) {
		return Impasse{}
	}
	atWork := func(w agentapi.Wait) bool { return len(w.For) == 0 }
	for _, status := range s.Ranks {
		if hasEnded(status) {
			continue
		}
		if len(status.Waits) == 0 || slices.ContainsFunc(status.Waits, atWork) {
			return Impasse{}
		}
		found.Reason = "every rank waits for an operation that another has not issued"
	}
	return found
}

func hasEnded(status agentapi.RankStatus) bool {
	return !slices.Contains([]string{Starting, Running, Stopped, unreachable}, status.State)
}

// progress sums counters that only grow.
func (s *Snapshot) progress() (sum uint64) {
	for _, w := range s.Worlds {
		newest := map[int]uint64{}
		for _, r := range w.Records {
			newest[r.Rank] = max(newest[r.Rank], r.Ticket)
		}
		for _, ticket := range newest {
			sum += ticket
		}
	}
	for _, m := range s.members {
		sum += m.issued()
		for _, op := range m.Transfers {
			sum += op.Number + 1
		}
	}
	return sum
}

// doom says why one of a group's collectives can never complete, and who has left, if that is why.
func (s *Snapshot) doom(g group) (reason string, left int) {
	type call struct {
		rank int
		name string
	}
	unfinished := map[uint64]call{}
	for _, number := range slices.Sorted(maps.Keys(g)) {
		m := g[number]
		for _, op := range m.Collectives {
			if m.Closed || op.State == probe.Done {
				continue
			}
			if other, known := unfinished[op.Number]; !known {
				unfinished[op.Number] = call{m.Rank, op.Name}
			} else if other.name != op.Name {
				return fmt.Sprintf("the ranks disagree on %s operation #%d: rank %d called %s; rank %d called %s",
					m.Library, op.Number, other.rank, other.name, m.Rank, op.Name), agentapi.NoRank
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(g)) {
		m := g[number]
		status, missed := s.Ranks[m.Rank], unfinished[m.issued()].name
		if hasEnded(status) && slices.Contains(needEveryMember, missed) {
			return fmt.Sprintf("%s %s without issuing %s %s #%d",
				s.job.NameRank(m.Rank, status.PID), status.State, m.Library, missed, m.issued()), m.Rank
		}
	}
	return "", agentapi.NoRank
}

// inFlight reports whether the library may be at work on an operation that all its members have issued.
func (g group) inFlight() bool {
	reached := ^uint64(0)
	for _, m := range g {
		reached = min(reached, m.issued())
	}
	for _, m := range g {
		latest := func(op probe.Operation) bool { return op.State != probe.Done && op.Number+1 == reached }
		matched := func(op probe.Operation) bool { // a receive from any rank may have met a send
			return op.State != probe.Done && (op.Peer == probe.NoMember || len(g.missingPeer(m, op)) == 0)
		}
		if !m.Closed && (slices.ContainsFunc(m.Collectives, latest) || slices.ContainsFunc(m.Transfers, matched)) {
			return true
		}
	}
	return false
}

// Confirms reports whether the stacks of all threads show that no rank can end the impasse, and whom to blame for it.
func (f *Findings) Confirms(impasse Impasse) (culprit int, proven bool) {
	blocked := map[int]bool{}
	for _, g := range f.Stacks {
		switch {
		case g.Stack.Role != stack.Main:
			if !impasse.doomed && g.Stack.MayCommunicate() {
				return agentapi.NoRank, false
			}
		case g.Stack.AwaitsPeers(), impasse.doomed && g.Stack.AwaitsDevice():
			for _, rank := range g.Ranks {
				blocked[rank] = true
			}
		}
	}
	if slices.ContainsFunc(f.Ranks, func(r agentapi.RankStatus) bool { return !hasEnded(r) && !blocked[r.Rank] }) {
		return agentapi.NoRank, false
	}
	if awaited := f.awaited(f.job.RanksOn(service.AllNodes)); !impasse.doomed && len(awaited) == 1 {
		return awaited[0], true
	}
	return impasse.left, true
}
