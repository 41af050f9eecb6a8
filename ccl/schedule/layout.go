package schedule

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// solution is a timetable with a place in the arena for each temporary.
type solution struct {
	*problem
	timetable
	offsets []int
	arena   int
	// reuses holds, for each job, the jobs that used its temporaries' memory before.
	reuses [][]int
}

// tenancy is a range of the arena and the temporary that is, or was last, there.
type tenancy struct{ lo, hi, temp int }

// layOut gives each temporary the lowest place that is free for its whole life.
func (p *problem) layOut(t timetable) solution {
	s := solution{problem: p, timetable: t, offsets: make([]int, len(p.temps)), reuses: make([][]int, len(p.jobs))}
	// A stream runs in order, so its last user stands for all its others.
	lastUsers, dies := make([][]int, len(p.temps)), make([]time.Duration, len(p.temps))
	for _, i := range t.order {
		for _, temp := range p.jobs[i].temps {
			lastUsers[temp] = append(slices.DeleteFunc(lastUsers[temp],
				func(j int) bool { return p.jobs[j].stream == p.jobs[i].stream }), i)
			dies[temp] = max(dies[temp], t.start[i]+p.jobs[i].cost)
		}
	}
	var tenancies []tenancy // they tile the arena
	placed, predecessors := make([]bool, len(p.temps)), make([][]int, len(p.temps))
	for _, i := range t.order {
		for _, temp := range p.jobs[i].temps {
			if size := p.temps[temp]; !placed[temp] && size > 0 {
				lo := 0
				for _, other := range tenancies {
					if other.lo >= lo+size {
						break
					} else if dies[other.temp] > t.start[i] {
						lo = other.hi
					}
				}
				var evicted []int
				tenancies, evicted = moveIn(tenancies, tenancy{lo, lo + size, temp})
				for _, other := range evicted {
					predecessors[temp] = append(predecessors[temp], lastUsers[other]...)
				}
				placed[temp], s.offsets[temp], s.arena = true, lo, max(s.arena, lo+size)
			}
			s.reuses[i] = append(s.reuses[i], predecessors[temp]...)
		}
	}
	return s
}

// moveIn puts next in place of what it covers, and returns the temporaries that were there.
func moveIn(tenancies []tenancy, next tenancy) (updated []tenancy, evicted []int) {
	from, _ := slices.BinarySearchFunc(tenancies, next.lo, func(t tenancy, lo int) int { return cmp.Compare(t.lo, lo) })
	to := sort.Search(len(tenancies), func(i int) bool { return tenancies[i].lo >= next.hi })
	replacement := []tenancy{next}
	for _, old := range tenancies[from:to] {
		evicted = append(evicted, old.temp)
		if old.hi > next.hi {
			replacement = append(replacement, tenancy{next.hi, old.hi, old.temp})
		}
	}
	return slices.Replace(tenancies, from, to, replacement...), evicted
}
