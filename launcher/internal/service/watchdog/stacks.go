package watchdog

import (
	"errors"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// The job server asks nodes for their ranks' stacks, and each answers.
const (
	TypeCapture  wire.Message[Capture]  = service.Prefix + "capture"
	TypeCaptured wire.Message[Captured] = service.Prefix + "captured"
)

// ErrNotInspected refuses gorun stacks.
var ErrNotInspected = errors.New("it was started with --inspect off")

// Capture asks for stacks.
type Capture struct {
	Number  int
	Options stack.Options
}

// Captured holds the stacks of a node's running ranks.
type Captured struct {
	Number int
	Groups []stack.Group
	// GaveUp lists those of them whose own collective has failed, and which are on their way out.
	GaveUp []int
}

// Findings is a snapshot together with the ranks' stacks.
type Findings struct {
	*Snapshot
	Stacks []stack.Group
	gaveUp []int
}

// NewFindings joins the nodes' stacks.
func NewFindings(snapshot *Snapshot, parts []Captured) *Findings {
	f := &Findings{Snapshot: snapshot}
	var groups []stack.Group
	for _, part := range parts {
		groups, f.gaveUp = append(groups, part.Groups...), append(f.gaveUp, part.GaveUp...)
	}
	f.Stacks = stack.Join(groups, f.awaited(snapshot.job.RanksOn(service.AllNodes)))
	return f
}

func (f *Findings) hasGivenUp(rank int) bool { return slices.Contains(f.gaveUp, rank) }

// waitsOf returns what a rank waits in, or did when it ended.
func (f *Findings) waitsOf(rank int) []agentapi.Wait {
	status := f.Ranks[rank]
	if status.LastWait != nil && (!Alive(status) || f.hasGivenUp(rank)) {
		return append(slices.Clip(status.Waits), *status.LastWait)
	}
	return status.Waits
}

// awaited follows who waits for whom from some ranks, and returns those at the ends of the chains.
// In a deadlock, where no chain ends, it is the rank that more ranks wait for than for any other.
func (f *Findings) awaited(from []int) []int {
	waiters, seen := make([]int, len(f.Ranks)), map[int]bool{}
	var missing []int
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		missing = missing[:0]
		for _, wait := range f.waitsOf(queue[0]) {
			missing = append(missing, wait.For...)
		}
		slices.Sort(missing)
		for _, rank := range slices.Compact(missing) {
			if waiters[rank]++; waiters[rank] == 1 {
				queue = append(queue, rank)
			}
		}
	}
	var ends, most []int
	for rank := range waiters {
		if waiters[rank] == 0 {
			continue
		}
		if f.Ranks[rank].State == Stopped || len(f.waitsOf(rank)) == 0 && !f.hasGivenUp(rank) {
			ends = append(ends, rank)
		}
		if len(most) == 0 || waiters[rank] > waiters[most[0]] {
			most = []int{rank}
		} else if waiters[rank] == waiters[most[0]] {
			most = append(most, rank)
		}
	}
	if len(ends) == 0 && len(most) == 1 {
		return most
	}
	return ends
}

// Absent returns the ranks because of which victim's collective timed out, if they can be told.
func (f *Findings) Absent(victim int) []int {
	if absent := f.awaited([]int{victim}); len(absent) > 0 || len(f.waitsOf(victim)) > 0 {
		return absent
	}
	// The operation is unknown, as in start-up. The stacks tell if all ranks that do not wait stand in one place.
	var absent []int
	for _, g := range f.Stacks {
		ranks := slices.DeleteFunc(slices.Clone(g.Ranks), f.hasGivenUp)
		switch {
		case len(ranks) == 0 || !g.Known() || g.Waits() || g.Stack.State == stack.Exited:
		case absent != nil:
			return nil
		default:
			absent = ranks
		}
	}
	return absent
}

// Missed names an operation that a rank has not come to, by preference one of victim's. It is "" if none is known.
func (f *Findings) Missed(absent, victim int) string {
	for _, rank := range append([]int{victim}, f.job.RanksOn(service.AllNodes)...) {
		for _, wait := range f.waitsOf(rank) {
			if slices.Contains(wait.For, absent) {
				return wait.Operation
			}
		}
	}
	return ""
}

// Explain returns the snapshot's lines and then the stacks, with every frame if full.
func (f *Findings) Explain(full bool) string {
	var text strings.Builder
	text.WriteString(f.Snapshot.Explain())
	if len(f.Stacks) > 0 {
		text.WriteString("\n  stacks:")
	}
	for line := range strings.SplitSeq(stack.Format(f.Stacks, full), "\n") {
		if line != "" {
			text.WriteString("\n    " + line)
		}
	}
	return text.String()
}

// Alive reports whether a rank has a process, on a node that answers.
func Alive(status agentapi.RankStatus) bool {
	return status.State == Running || status.State == Stopped
}
