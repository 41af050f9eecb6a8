package schedule

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// timetable is one schedule of a problem.
type timetable struct {
	// order lists the jobs as they start.
	order []int
	start []time.Duration
	end   time.Duration
}

// inOrder returns the timetable that runs one job after another.
func (p *problem) inOrder() timetable {
	var t timetable
	for i := range p.jobs {
		t.order, t.start = append(t.order, i), append(t.start, t.end)
		t.end += p.jobs[i].cost
	}
	return t
}

// searchEffort is about how many jobs search may simulate beyond its first tries, which are one for each horizon.
const searchEffort = 4000

// horizons bound how many places ahead of its turn a job may take memory. A
// greedy prefetch can use up what compute needs sooner, so less is often faster.
var horizons = []int{6, 10, 16, 48, 1 << 30}

// search returns timetables, shortest first, that keep live temporaries within
// limit, as running in order must.
//
// It is list scheduling: whenever a lane is free it takes the ready job with the
// longest path to the end. Program order with prefetching, and random variations,
// are tried too.
// Ranks must agree, so it uses whole numbers and a fixed seed only.
func (p *problem) search(limit int) []timetable {
	followers := followersOf(p.jobs)
	urgency, keys := make([]int64, len(p.jobs)), make([]int64, len(p.jobs))
	for i := range slices.Backward(p.jobs) {
		for _, follower := range followers[i] {
			urgency[i] = min(urgency[i], urgency[follower])
		}
		urgency[i] -= int64(p.jobs[i].cost)
	}
	var found []timetable
	try := func(keys []int64, horizon int) { found = append(found, p.simulate(followers, keys, limit, horizon)) }
	for _, horizon := range horizons {
		try(p.prefetching(followers, horizon-1), horizon)
		try(urgency, horizon)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range min(searchEffort/max(len(p.jobs), 1), 100) {
		for i := range keys {
			keys[i] = urgency[i] + int64(random.Uint64()%uint64(-urgency[i]))
		}
		try(keys, 2+random.IntN(min(len(p.jobs), 32)))
	}
	slices.SortStableFunc(found, func(a, b timetable) int { return cmp.Compare(a.end, b.end) })
	return found
}

// prefetching returns keys for program order, but with each collective, and what
// it waits for, that many places before the first job that needs it.
func (p *problem) prefetching(followers [][]int, places int) []int64 {
	keys := make([]int64, len(p.jobs))
	for i, j := range slices.Backward(p.jobs) {
		keys[i] = int64(i)
		for _, follower := range followers[i] {
			if j.lane == 0 {
				keys[i] = min(keys[i], keys[follower])
			} else {
				keys[i] = min(keys[i], int64(follower-places))
			}
		}
	}
	return keys
}

// lookAhead is how many ready jobs a lane considers when the first ones lack memory.
const lookAhead = 8

// simulate runs the jobs on paper. A free lane takes the ready job with the least key that memory allows.
func (p *problem) simulate(followers [][]int, keys []int64, limit, horizon int) timetable {
	t := timetable{start: make([]time.Duration, len(p.jobs))}
	ready, running := make([]queue, p.lanes), &queue{}
	busy, started, waiting := make([]bool, p.lanes), make([]bool, len(p.jobs)), make([]int, len(p.jobs))
	budget, oldest := p.newBudget(limit), 0
	begin := func(i int) {
		budget.take(i)
		started[i], busy[p.jobs[i].lane], t.start[i], t.order = true, true, t.end, append(t.order, i)
		running.push(int64(t.end+p.jobs[i].cost), i)
		for oldest < len(started) && started[oldest] {
			oldest++
		}
	}
	for i := range p.jobs {
		waiting[i] = len(p.jobs[i].after)
		if waiting[i] == 0 {
			ready[p.jobs[i].lane].push(keys[i], i)
		}
	}
	for oldest < len(p.jobs) || running.Len() > 0 {
		for lane := range ready {
			var passed []int
			for !busy[lane] && ready[lane].Len() > 0 && len(passed) < lookAhead {
				if i := ready[lane].pop().job; !started[i] && (i <= oldest+horizon || len(p.jobs[i].temps) == 0) &&
					budget.allows(i, oldest) {
					begin(i)
				} else if !started[i] {
					passed = append(passed, i)
				}
			}
			for _, i := range passed {
				ready[lane].push(keys[i], i)
			}
		}
		// The budget has kept room for the oldest job, however low its priority.
		if i := oldest; i < len(p.jobs) && waiting[i] == 0 && !busy[p.jobs[i].lane] &&
			(running.Len() == 0 || budget.allows(i, i)) {
			begin(i)
		}
		for t.end = time.Duration((*running)[0].key); running.Len() > 0 && (*running)[0].key == int64(t.end); {
			i := running.pop().job
			busy[p.jobs[i].lane] = false
			budget.release(i)
			for _, follower := range followers[i] {
				waiting[follower]--
				if waiting[follower] == 0 {
					ready[p.jobs[follower].lane].push(keys[follower], follower)
				}
			}
		}
	}
	return t
}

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
