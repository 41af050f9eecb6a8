package service

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// pollLimit is how long a node may take to report.
const pollLimit = 3 * time.Second

// picture is the whole job at about one moment.
type picture struct {
	ranks  []agentapi.RankStatus // by rank
	worlds map[int]*worldReport
}

// polls holds the pictures that nodes have yet to complete.
type polls struct {
	last    uint32
	running map[uint32]*poll
}

type poll struct {
	picture
	reports int
	taken   func(*picture)
}

// takePicture asks every node for a report, and calls taken with the lock held.
func (c *Center) takePicture(taken func(*picture)) {
	p := &poll{picture: picture{worlds: map[int]*worldReport{}}, taken: taken}
	for rank, node := range c.job.Nodes {
		p.ranks = append(p.ranks, agentapi.RankStatus{Rank: rank, Host: c.job.Hosts[node], State: stateUnreachable})
	}
	if c.polls.running == nil {
		c.polls.running = map[uint32]*poll{}
	}
	c.polls.last++
	id := c.polls.last
	c.polls.running[id] = p
	for node := range c.out {
		c.out[node].post(newFrame(linkPoll, id, nil, nil))
	}
	c.after(pollLimit, func() { c.finishPoll(id) })
}

func (c *Center) collect(t ticket, report nodeReport) {
	p := c.polls.running[t.id]
	if p == nil {
		return
	}
	for _, status := range report.Ranks {
		if c.job.hasRank(status.Rank) {
			p.ranks[status.Rank] = status
		}
	}
	for _, part := range report.Worlds {
		w := p.worlds[part.World]
		if w == nil {
			w = &worldReport{World: part.World, Comms: map[uint64][]int{agentapi.WorldComm: c.everyone}}
			p.worlds[part.World] = w
		}
		maps.Copy(w.Comms, part.Comms)
		w.Records = append(w.Records, slices.DeleteFunc(part.Records, func(r record) bool { return !c.job.hasRank(r.Rank) })...)
	}
	if p.reports++; p.reports == len(c.out) {
		c.finishPoll(t.id)
	}
}

func (c *Center) finishPoll(id uint32) {
	p := c.polls.running[id]
	if p == nil {
		return
	}
	delete(c.polls.running, id)
	for _, w := range c.waiting {
		p.addWait(w.rank, w.operation, c.clock.now()-w.since, w.missing())
	}
	for _, w := range p.worlds {
		p.addRecords(w)
	}
	for _, status := range p.ranks {
		slices.SortStableFunc(status.Waits, func(a, b agentapi.Wait) int { return cmp.Compare(b.Seconds, a.Seconds) })
	}
	p.taken(&p.picture)
}

func (p *picture) addWait(rank int, operation string, age time.Duration, missing []int) {
	missing = slices.DeleteFunc(slices.Clone(missing), func(other int) bool { return other < 0 || other >= len(p.ranks) })
	p.ranks[rank].Waits = append(p.ranks[rank].Waits, agentapi.Wait{Operation: operation, Seconds: age.Seconds(), For: missing})
}

// addRecords adds the oldest pending operation of each rank's lanes.
func (p *picture) addRecords(w *worldReport) {
	reached := map[rankLane]uint64{} // one more than the highest Seq
	for _, r := range w.Records {
		key := rankLane{r.Rank, r.lane()}
		reached[key] = max(reached[key], r.Seq+1)
	}
	shown := map[rankLane]bool{}
	missingAt := map[step][]int{}
	for _, r := range w.Records {
		key, at := rankLane{r.Rank, r.lane()}, step{r.lane(), r.Seq}
		if !r.Pending || shown[key] {
			continue
		}
		shown[key] = true
		missing, known := missingAt[at]
		if !known {
			members := w.Comms[r.Comm]
			if r.Kind == backend.Batch {
				members = []int{at.from, at.to}
			}
			missing = slices.DeleteFunc(slices.Clone(members), func(rank int) bool { return reached[rankLane{rank, at.lane}] > r.Seq })
			slices.Sort(missing)
			missingAt[at] = missing
		}
		p.addWait(r.Rank, r.Call()+r.place(w.Comms[r.Comm]), r.Age, missing)
	}
}

// longest returns the rank that has waited longest, and for how long.
func (p *picture) longest() (rank int, age time.Duration) {
	for _, status := range p.ranks {
		if len(status.Waits) > 0 && seconds(status.Waits[0].Seconds) > age {
			rank, age = status.Rank, seconds(status.Waits[0].Seconds)
		}
	}
	return rank, age
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// explain says who waits in which operation for whom, and what those are doing, as indented lines.
func (p *picture) explain(job *Job) string {
	const maxLines = 12
	type group struct {
		agentapi.Wait
		ranks []int
	}
	var groups []*group
	byOperation := map[string]*group{}
	awaited := map[int]bool{}
	for _, status := range p.ranks {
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
		line := fmt.Sprintf("%s: %v in %s", textio.NameRanks(slices.Compact(g.ranks)), seconds(g.Seconds).Round(time.Second), g.Operation)
		if len(g.For) > 0 {
			line += ", waiting for " + textio.NameRanks(g.For)
		}
		waits = append(waits, line)
	}
	for _, status := range p.ranks {
		name := job.nameRank(status.Rank, status.PID)
		switch {
		case status.State == stateStopped, status.State == stateUnreachable:
			causes = append(causes, name+" is "+status.State)
		case !awaited[status.Rank] || len(status.Waits) > 0:
		case status.State == stateRunning, status.State == stateStarting:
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
