package schedule

import (
	"slices"
	"time"
)

// slackPercent is how much predicted time solve gives up for a schedule that bears delays better.
const slackPercent = 4

// solve returns the best solution that it finds with an arena within limit. If
// even running in order needs more, it returns one with that arena.
//
// The shortest on paper starts each collective just in time, and stalls when one
// runs late. So of those near the shortest, it takes the one that suffers least then.
func (p *problem) solve(limit int) solution {
	best := p.layOut(p.inOrder())
	if limit != noLimit {
		best.timetable = p.pinnedTo(best).search(noLimit)[0]
	}
	if best.arena > limit {
		return best
	}
	shortest, late := best.end, best.endIfLate()
	for _, t := range p.search(limit) {
		if t.end > shortest+shortest*slackPercent/100 {
			break
		}
		// Gaps can make the arena larger than what is live.
		if s := p.layOut(t); s.arena <= limit {
			shortest = min(shortest, s.end)
			if end := s.endIfLate(); end < late || best.end > shortest+shortest*slackPercent/100 {
				best, late = s, end
			}
		}
	}
	return best
}

// endIfLate returns when s would end if each collective's result took twice as long
// to come, holding up its stream but leaving the link to others.
func (s *solution) endIfLate() (end time.Duration) {
	free, finished := make([]time.Duration, s.lanes), make([]time.Duration, len(s.jobs))
	streamFree := make([]time.Duration, 2*s.lanes)
	for _, i := range s.order {
		j := &s.jobs[i]
		free[j.lane] = max(free[j.lane], streamFree[j.stream])
		for _, list := range [][]int{j.after, s.reuses[i]} {
			for _, earlier := range list {
				free[j.lane] = max(free[j.lane], finished[earlier])
			}
		}
		free[j.lane] += j.cost
		finished[i] = free[j.lane]
		if j.lane != 0 {
			finished[i] += j.cost
		}
		end, streamFree[j.stream] = max(end, finished[i]), finished[i]
	}
	return end
}

// pinnedTo returns p with the further dependencies that keep plain's places in
// the arena. Its timetables fit the tightest limit, where a fresh layout may not.
func (p *problem) pinnedTo(plain solution) *problem {
	pinned := &problem{jobs: slices.Clone(p.jobs), temps: p.temps, lanes: p.lanes}
	lastUser := map[[2]int]int{}
	for i := range pinned.jobs {
		j := &pinned.jobs[i]
		j.after = slices.Concat(j.after, plain.reuses[i])
		// reuses names only a stream's last user of a temporary, so the users must keep their order.
		for _, temp := range j.temps {
			if earlier, ok := lastUser[[2]int{temp, j.stream}]; ok {
				j.after = append(j.after, earlier)
			}
			lastUser[[2]int{temp, j.stream}] = i
		}
		j.after = sortedSet(j.after)
	}
	return pinned
}
