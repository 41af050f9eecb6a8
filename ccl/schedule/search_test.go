package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func randomProblem(random *rand.Rand, jobs, reach int) *problem {
	p := &problem{lanes: 2}
	for i := range jobs {
		j := job{nodes: []int{i}, lane: random.IntN(2), cost: time.Duration(1 + random.IntN(100)), temps: []int{i}}
		j.stream = j.lane * (1 + i%2)
		for range min(random.IntN(3), i) {
			j.after = append(j.after, i-1-random.IntN(min(i, reach)))
		}
		j.after = sortedSet(j.after)
		j.temps = append(slices.Clone(j.after), i)
		p.jobs, p.temps = append(p.jobs, j), append(p.temps, aligned(1+random.IntN(4096)))
	}
	return p
}

// shortest tries every order of the jobs.
func (p *problem) shortest() time.Duration {
	best, ends := p.inOrder().end, make([]time.Duration, len(p.jobs))
	var try func(left int, free [2]time.Duration)
	try = func(left int, free [2]time.Duration) {
		if end := max(free[0], free[1]); end >= best || left == 0 {
			best = min(best, end)
			return
		}
		for i, j := range p.jobs {
			if ends[i] > 0 || slices.ContainsFunc(j.after, func(earlier int) bool { return ends[earlier] == 0 }) {
				continue
			}
			next := free
			for _, earlier := range j.after {
				next[j.lane] = max(next[j.lane], ends[earlier])
			}
			next[j.lane] += j.cost
			ends[i] = next[j.lane]
			try(left-1, next)
			ends[i] = 0
		}
	}
	try(len(p.jobs), [2]time.Duration{})
	return best
}

func TestSmallGraphsComeCloseToAnExhaustiveSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	graphs := testutil.Rounds(300)
	var mean, worst float64
	for range graphs {
		p := randomProblem(random, 4+random.IntN(7), 10)
		ratio := float64(p.solve(noLimit).end) / float64(p.shortest())
		if ratio < 1 {
			t.Fatalf("a schedule beats the optimum: %+v", p.jobs)
		}
		mean, worst = mean+ratio/float64(graphs), max(worst, ratio)
	}
	t.Logf("%.2f%% above the optimum on average, %.1f%% at worst", 100*(mean-1), 100*(worst-1))
	if mean > 1.05 {
		t.Error("over 5% on average")
	}
}

func TestSolutionsKeepDependenciesLanesAndMemory(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range testutil.Rounds(200) {
		p := randomProblem(random, 1+random.IntN(80), 1+random.IntN(12))
		least := p.layOut(p.inOrder()).arena
		limit := least + random.IntN(least)
		s := p.solve(limit)
		if s.arena > limit || len(s.order) != len(p.jobs) || s.end > p.inOrder().end {
			t.Fatalf("arena %d of %d, %d of %d jobs, time %v", s.arena, limit, len(s.order), len(p.jobs), s.end)
		}
		born, dies := map[int]time.Duration{}, map[int]time.Duration{}
		for _, i := range slices.Backward(s.order) {
			end := s.start[i] + p.jobs[i].cost
			for _, temp := range p.jobs[i].temps {
				born[temp], dies[temp] = s.start[i], max(dies[temp], end)
			}
			for other, j := range p.jobs {
				waits := slices.Contains(j.after, i) || slices.Contains(s.reuses[other], i)
				if s.start[other] < end &&
					(waits || other != i && j.lane == p.jobs[i].lane && s.start[other] >= s.start[i]) {
					t.Fatalf("job %d starts before job %d ends", other, i)
				}
			}
		}
		for a := range p.temps {
			for b := range a {
				together := born[a] < dies[b] && born[b] < dies[a]
				if together && s.offsets[a] < s.offsets[b]+p.temps[b] && s.offsets[b] < s.offsets[a]+p.temps[a] {
					t.Fatalf("temporaries %d and %d share memory while both live", a, b)
				}
			}
		}
	}
}

// Eight layers of: copy in the shard, allgather, two products, reduce-scatter.
func TestASchedulePrefetchesWithSlackWhenMemoryAllows(t *testing.T) {
	p := &problem{lanes: 2}
	for layer := range 8 {
		weights, y, gradient, first := 3*layer, 3*layer+1, 3*layer+2, len(p.jobs)
		var x, maker []int
		if layer > 0 {
			x, maker = []int{y - 3}, []int{first - 3}
		}
		p.temps = append(p.temps, 128, 204, 128)
		p.jobs = append(p.jobs,
			job{cost: 3, temps: []int{weights}},
			job{lane: 1, stream: 1, cost: 52, after: []int{first}, temps: []int{weights}},
			job{cost: 54, after: append([]int{first + 1}, maker...), temps: append([]int{weights, y}, x...)},
			job{cost: 54, after: append([]int{first + 2}, maker...), temps: append([]int{gradient, y}, x...)},
			job{lane: 1, stream: 2, cost: 55, after: []int{first + 3}, temps: []int{gradient}})
	}
	const compute = 8 * (3 + 54 + 54)
	s := p.solve(3 * p.layOut(p.inOrder()).arena)
	// Only the first allgather and the last reduce-scatter cannot be hidden.
	if s.end > compute+52+55 {
		t.Errorf("it ends at %d", s.end)
	}
	for layer := 2; layer < 8; layer++ {
		if slack := s.start[5*layer+2] - s.start[5*layer+1] - 52; slack < 52 {
			t.Errorf("layer %d's allgather has a slack of only %d", layer, slack)
		}
	}
}
