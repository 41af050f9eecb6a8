package watchdog

import (
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

// pair returns a group of two ranks that have issued a collective a second for ten seconds, each so late.
func pair(name string, ranks [2]int, late func(member, step int) time.Duration) (members []Member) {
	for member, rank := range ranks {
		m := Member{Membership: probe.Membership{Rank: rank, Library: "NCCL", Group: name, Member: member, Size: 2}}
		for step := range 10 {
			age := time.Duration(10-step)*time.Second - late(member, step)
			m.Collectives = append(m.Collectives, probe.Operation{Name: "allreduce", Number: uint64(step), Age: age})
		}
		members = append(members, m)
	}
	return members
}

func secondBy(d time.Duration) func(member, step int) time.Duration {
	return func(member, _ int) time.Duration { return time.Duration(member) * d }
}

func snapshotOf(members []Member) *Snapshot {
	s := NewSnapshot(&service.Job{Nodes: make([]int, 4), Hosts: []string{"a"}})
	s.AddReport(Report{Members: members})
	s.Finish()
	return s
}

func TestStragglerIsTheRankThatADelayComesFrom(t *testing.T) {
	// Rank 3 holds up rank 1, which then holds up rank 0.
	members := pair("a", [2]int{1, 3}, secondBy(400*time.Millisecond))
	members = append(members, pair("b", [2]int{0, 1}, secondBy(450*time.Millisecond))...)
	if got := snapshotOf(members).Straggler; got == nil || got.Rank != 3 || got.Operations != 10 || got.Seconds != 4 {
		t.Errorf("got %+v", got)
	}
}

func TestHarmlessLatenessMakesNoStraggler(t *testing.T) {
	for name, late := range map[string]func(member, step int) time.Duration{
		"slight":   secondBy(20 * time.Millisecond),
		"in turns": func(member, step int) time.Duration { return time.Duration((member+step)%2) * time.Second / 2 },
		"twice":    func(member, step int) time.Duration { return time.Duration(member*(step/8)) * time.Second },
	} {
		if got := snapshotOf(pair("a", [2]int{0, 1}, late)).Straggler; got != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOnlyAKnownMemberIsWaitedFor(t *testing.T) {
	behind := pair("a", [2]int{0, 1}, secondBy(0))
	behind[1].Collectives = behind[1].Collectives[:7]
	if rank, age := snapshotOf(behind).Longest(); rank != 0 || age != 3*time.Second {
		t.Errorf("rank %d has waited for %v", rank, age)
	}
	for name, members := range map[string][]Member{
		"a member without a probe": behind[:1],
		"two groups with one name": append(pair("a", [2]int{2, 3}, secondBy(0)), behind...),
	} {
		if _, age := snapshotOf(members).Longest(); age != 0 {
			t.Errorf("%s: a rank has waited for %v", name, age)
		}
	}
}

func TestNCCLCannotFinishAnAllReduceThatAMemberHasNotIssued(t *testing.T) {
	for name, want := range map[string]time.Duration{"allreduce": time.Second, "broadcast": 0} {
		members := pair("a", [2]int{0, 1}, secondBy(0))
		members[1].Collectives = members[1].Collectives[:9]
		members[0].Collectives[9].Name, members[0].Collectives[9].State = name, probe.Done
		if _, age := snapshotOf(members).Longest(); age != want {
			t.Errorf("%s: a rank has waited for %v, want %v", name, age, want)
		}
	}
}

func TestNCCLSendWaitsForAReceiveThatIsQueuedBehindASend(t *testing.T) {
	var ring []Member
	for rank := range 3 {
		m := Member{Membership: probe.Membership{Rank: rank, Library: "NCCL", Member: rank, Size: 3}}
		m.Transfers = []probe.Operation{
			{Name: "send", Peer: (rank + 1) % 3, State: probe.Running, Age: time.Minute},
			{Name: "recv", Peer: (rank + 2) % 3, State: probe.Running, Age: time.Minute - time.Millisecond},
		}
		ring = append(ring, m)
	}
	for rank, status := range snapshotOf(ring).Ranks[:3] {
		if w := status.Waits; len(w) != 2 || !slices.Equal(w[0].For, []int{(rank + 1) % 3}) || len(w[1].For) > 0 {
			t.Errorf("rank %d: %+v", rank, w)
		}
	}
}
