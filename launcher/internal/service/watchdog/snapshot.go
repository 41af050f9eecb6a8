package watchdog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Snapshot is the whole job at about one moment.
type Snapshot struct {
	Ranks  []agentapi.RankStatus // by rank
	Worlds map[int]*World
	// Straggler is nil if there is none.
	Straggler *agentapi.Straggler
	members   []Member
	job       *service.Job
}

// NewSnapshot returns a snapshot in which every rank is unreachable until its node reports.
func NewSnapshot(job *service.Job) *Snapshot {
	s := &Snapshot{Worlds: map[int]*World{}, job: job}
	for rank, node := range job.Nodes {
		s.Ranks = append(s.Ranks, agentapi.RankStatus{Rank: rank, Host: job.Hosts[node], State: unreachable})
	}
	return s
}

// AddReport adds what one node knows.
func (s *Snapshot) AddReport(report Report) {
	for _, status := range report.Ranks {
		if s.job.HasRank(status.Rank) {
			s.Ranks[status.Rank] = status
		}
	}
	unknown := func(m Member) bool { return m.Abandoned || !s.job.HasRank(m.Rank) }
	s.members = append(s.members, slices.DeleteFunc(report.Members, unknown)...)
	for number, part := range report.Worlds {
		w := s.Worlds[number]
		if w == nil {
			w = &World{Comms: map[uint64]service.Ranks{agentapi.WorldComm: s.job.RanksOn(service.AllNodes)}}
			s.Worlds[number] = w
		}
		maps.Copy(w.Comms, part.Comms)
		records := slices.DeleteFunc(part.Records, func(r Record) bool { return !s.job.HasRank(r.Rank) })
		w.Records = append(w.Records, records...)
	}
}

// AddWait adds an operation in which a rank waits for the missing ranks, which ascend. It keeps that list.
func (s *Snapshot) AddWait(rank int, operation string, age time.Duration, missing []int) {
	first, _ := slices.BinarySearch(missing, 0)
	end, _ := slices.BinarySearch(missing, s.job.Size())
	missing = missing[first:end]
	wait := agentapi.Wait{Operation: operation, Seconds: age.Seconds(), For: missing}
	s.Ranks[rank].Waits = append(s.Ranks[rank].Waits, wait)
}

// Finish turns the records into waits, and puts each rank's longest first. Nothing is added afterwards.
func (s *Snapshot) Finish() {
	for _, w := range s.Worlds {
		s.addRecords(w)
	}
	groups := groupMembers(s.members)
	for _, g := range groups {
		s.addGroup(g)
	}
	s.Straggler = findStraggler(groups)
	for _, status := range s.Ranks {
		slices.SortStableFunc(status.Waits, func(a, b agentapi.Wait) int { return cmp.Compare(b.Seconds, a.Seconds) })
	}
}

// addRecords adds the oldest pending operation of each rank's sequences.
func (s *Snapshot) addRecords(w *World) {
	reached := map[rankSequence]uint64{} // one more than the highest Seq
	for _, r := range w.Records {
		key := rankSequence{r.Rank, r.sequence()}
		reached[key] = max(reached[key], r.Seq+1)
	}
	shown := map[rankSequence]bool{}
	missingAt, places := map[step][]int{}, map[step]string{}
	for _, r := range w.Records {
		key, at := rankSequence{r.Rank, r.sequence()}, r.step()
		if !r.Pending || shown[key] {
			continue
		}
		shown[key] = true
		missing, known := missingAt[at]
		if !known {
			members := []int(w.Comms[r.Comm])
			if r.Kind == backend.Batch {
				members = []int{at.from, at.to}
			}
			arrived := func(rank int) bool { return reached[rankSequence{rank, at.sequence}] > r.Seq }
			missing = slices.DeleteFunc(slices.Clone(members), arrived)
			if len(missing) == 0 { // a stopped member holds up even an operation that it has issued
				runs := func(rank int) bool { return !s.job.HasRank(rank) || s.Ranks[rank].State != Stopped }
				missing = slices.DeleteFunc(slices.Clone(members), runs)
			}
			slices.Sort(missing)
			missingAt[at], places[at] = missing, r.place(w.Comms[r.Comm])
		}
		if slices.Contains(missing, r.Rank) && s.Ranks[r.Rank].State == Stopped {
			missing = nil
		}
		s.AddWait(r.Rank, r.Call()+places[at], r.Age, missing)
	}
}

// Status returns what gorun status shows. If thousands of ranks wait for thousands, it cuts their lists short.
func (s *Snapshot) Status(job agentapi.JobInfo) agentapi.Status {
	const mostListed, alwaysListed = 1 << 20, 16
	waits := 1
	for _, status := range s.Ranks {
		waits += len(status.Waits)
		if status.LastWait != nil {
			waits++
		}
	}
	shorten := func(wait agentapi.Wait) agentapi.Wait {
		kept := min(len(wait.For), max(mostListed/waits, alwaysListed))
		wait.For, wait.Unlisted = wait.For[:kept], len(wait.For)-kept
		return wait
	}
	ranks := slices.Clone(s.Ranks)
	for i, status := range s.Ranks {
		ranks[i].Waits = nil
		for _, wait := range status.Waits {
			ranks[i].Waits = append(ranks[i].Waits, shorten(wait))
		}
		if status.LastWait != nil {
			ranks[i].LastWait = new(shorten(*status.LastWait))
		}
	}
	return agentapi.Status{Job: job, Ranks: ranks, Straggler: s.Straggler}
}

// Longest returns the rank that has waited longest, and for how long.
func (s *Snapshot) Longest() (rank int, age time.Duration) {
	for _, status := range s.Ranks {
		if len(status.Waits) > 0 && seconds(status.Waits[0].Seconds) > age {
			rank, age = status.Rank, seconds(status.Waits[0].Seconds)
		}
	}
	return rank, age
}

// Culprit follows who waits for whom from a rank. It returns the rank at the
// end of the chain if that is stopped or waits for nobody, and otherwise agentapi.NoRank.
func (s *Snapshot) Culprit(rank int) int {
	for range s.Ranks {
		waits := s.Ranks[rank].Waits
		if len(waits) == 0 || s.Ranks[rank].State == Stopped {
			return rank
		}
		if len(waits[0].For) == 0 {
			break
		}
		rank = waits[0].For[0]
	}
	return agentapi.NoRank
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// Explain says who waits in which operation for whom, and what those are doing, as indented lines.
func (s *Snapshot) Explain() string {
	const maxLines = 12
	type group struct {
		agentapi.Wait
		ranks []int
	}
	var groups []*group
	byOperation := map[string]*group{}
	awaited := make([]bool, len(s.Ranks))
	for _, status := range s.Ranks {
		for _, wait := range status.Waits {
			key := fmt.Sprint(wait.Operation, textio.NameRanks(wait.For))
			g := byOperation[key]
			if g == nil {
				g = &group{Wait: wait}
				byOperation[key], groups = g, append(groups, g)
			}
			g.Seconds, g.ranks = max(g.Seconds, wait.Seconds), append(g.ranks, status.Rank)
			for _, rank := range wait.For {
				awaited[rank] = true
			}
		}
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.Seconds, a.Seconds) })
	var waits, causes []string
	for _, g := range groups {
		age := seconds(g.Seconds).Round(time.Second)
		line := fmt.Sprintf("%s: %v in %s", textio.NameRanks(slices.Compact(g.ranks)), age, g.Operation)
		if len(g.For) > 0 {
			line += ", waiting for " + textio.NameRanks(g.For)
		}
		waits = append(waits, line)
	}
	for _, status := range s.Ranks {
		name := s.job.NameRank(status.Rank, status.PID)
		switch {
		case status.State == Stopped, status.State == unreachable:
			causes = append(causes, name+" is "+status.State)
		case !awaited[status.Rank] || len(status.Waits) > 0:
		case status.State == Running, status.State == Starting:
			causes = append(causes, name+" is in no operation")
		default:
			causes = append(causes, name+" "+status.State)
		}
	}
	var text strings.Builder
	for _, lines := range [][]string{waits, causes} {
		if len(lines) > maxLines {
			lines = append(lines[:maxLines], fmt.Sprintf("and %d more", len(lines)-maxLines))
		}
		for _, line := range lines {
			text.WriteString("\n  " + line)
		}
	}
	return text.String()
}
