package watchdog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

// Member is one rank's side of a communicator of NCCL or Gloo.
type Member struct {
	probe.Membership
	probe.Activity
	// Closed says that the communicator or its process is gone. The activity is then the last.
	Closed bool `json:",omitempty"`
}

// group holds a communicator's members by their numbers. One that no probe has reported is missing from it.
type group map[int]*Member

// groupMembers leaves out a group in which two open members have one number: those are two groups with one name.
func groupMembers(members []Member) []group {
	groups, ambiguous := map[string]group{}, map[string]bool{}
	for i := range members {
		m := &members[i]
		name := fmt.Sprintln(m.Library, m.Group, m.Size)
		if groups[name] == nil {
			groups[name] = group{}
		}
		if other := groups[name][m.Member]; other == nil || other.Closed {
			groups[name][m.Member] = m
		} else if !m.Closed {
			ambiguous[name] = true
		}
	}
	var list []group
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if !ambiguous[name] {
			list = append(list, groups[name])
		}
	}
	return list
}

// issued returns how many collectives the member has issued.
func (m *Member) issued() uint64 {
	if len(m.Collectives) == 0 {
		return 0
	}
	return m.Collectives[len(m.Collectives)-1].Number + 1
}

// ranks returns the ranks of the members that pass a test, in ascending order.
func (g group) ranks(test func(*Member) bool) (ranks []int) {
	for _, m := range g {
		if test(m) {
			ranks = append(ranks, m.Rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// needEveryMember lists the collectives that no member can finish before all have issued them.
var needEveryMember = []string{"allreduce", "allgather", "reducescatter", "alltoall"}

// addGroup adds each member's oldest unfinished collective, and its unfinished transfers.
func (s *Snapshot) addGroup(g group) {
	among := ""
	if ranks := g.ranks(func(*Member) bool { return true }); len(ranks) < len(s.Ranks) {
		among = " among " + textio.NameRanks(ranks)
	}
	// add reports whether the operation is one that the member waits in, or did so last.
	add := func(m *Member, op probe.Operation, missing []int) bool {
		// An operation of Gloo's that timed out is done, too. NCCL's kernel events can end one too early.
		done := op.State == probe.Done && (m.Library != "NCCL" || !slices.Contains(needEveryMember, op.Name))
		if len(missing) == 0 && op.State != probe.Running || done && !m.Closed {
			return false
		}
		wait := agentapi.Wait{Operation: g.describe(m, op, among), Seconds: op.Age.Seconds(), For: missing}
		if status := &s.Ranks[m.Rank]; !m.Closed {
			status.Waits = append(status.Waits, wait)
		} else if status.LastWait == nil || wait.Seconds > status.LastWait.Seconds {
			status.LastWait = &wait
		}
		return true
	}
	// A stopped member holds up even an operation that it has issued.
	isStopped := func(m *Member) bool { return s.Ranks[m.Rank].State == Stopped }
	stopped := g.ranks(isStopped)
	missingAt := map[uint64][]int{}
	for _, m := range g {
		for _, op := range m.Collectives {
			missing, known := missingAt[op.Number]
			if !known {
				missing = g.ranks(func(other *Member) bool { return other.issued() <= op.Number })
				missingAt[op.Number] = missing
			}
			if len(missing) == 0 && op.State == probe.Running && !isStopped(m) {
				missing = stopped
			}
			if add(m, op, missing) {
				break
			}
		}
		for _, op := range m.Transfers {
			missing := g.missingPeer(m, op)
			if len(missing) == 0 {
				missing = g.busyPeer(m, op)
			}
			add(m, op, missing)
		}
	}
}

// missingPeer returns the other end of a transfer, unless that has issued its part.
func (g group) missingPeer(m *Member, op probe.Operation) []int {
	peer := g[op.Peer]
	if op.Peer == probe.NoMember && m.Size == 2 && op.State == probe.Running {
		return g.ranks(func(other *Member) bool { return other != m })
	}
	if peer == nil || slices.ContainsFunc(peer.Transfers, func(other probe.Operation) bool {
		return other.Peer == m.Member && other.Name != op.Name && other.Number >= op.Number
	}) {
		return nil
	}
	return []int{peer.Rank}
}

// busyPeer returns the other end of a running NCCL transfer, if its part is queued behind an earlier transfer.
// NCCL's calls return at once, so a rank whose send is stuck still issues the receive that follows.
func (g group) busyPeer(m *Member, op probe.Operation) []int {
	peer := g[op.Peer]
	if m.Library != "NCCL" || op.State != probe.Running || peer == nil {
		return nil
	}
	for _, part := range peer.Transfers {
		ahead := func(other probe.Operation) bool { return other.State == probe.Running && other.Age > part.Age }
		matches := part.Peer == m.Member && part.Name != op.Name && part.State != probe.Done
		if matches && slices.ContainsFunc(peer.Transfers, ahead) {
			return []int{peer.Rank}
		}
	}
	return nil
}

// describe returns a phrase such as "NCCL broadcast(4 float32, root rank 2) #7 among ranks 2-3".
func (g group) describe(m *Member, op probe.Operation, among string) string {
	role := map[string]string{"send": "to", "recv": "from"}[op.Name]
	number := fmt.Sprintf(" #%d", op.Number)
	var arguments []string
	if op.Data != "" {
		arguments = append(arguments, op.Data)
	}
	switch peer := g[op.Peer]; {
	case peer != nil && role != "":
		arguments = append(arguments, fmt.Sprintf("%s rank %d", role, peer.Rank))
	case peer != nil:
		arguments = append(arguments, fmt.Sprintf("root rank %d", peer.Rank))
	case role != "":
		number = ""
	}
	call := op.Name
	if len(arguments) > 0 {
		call += "(" + strings.Join(arguments, ", ") + ")"
	}
	return m.Library + " " + call + number + among
}
