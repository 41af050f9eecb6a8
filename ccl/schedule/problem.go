package schedule

import (
	"container/heap"
	"slices"
	"time"
)

// job is what the search knows of a node, or of several combined.
type job struct {
	// nodes holds one node, or the collectives that travel in the temporary bucket.
	nodes  []int
	bucket int
	// lane is what the job occupies, one job at a time: 0 is the processor, and the others are links.
	lane int
	// stream is where it is issued. A lane may have several, and only a stream keeps order.
	stream int
	cost   time.Duration
	after  []int
	temps  []int
}

// problem is a set of jobs, each listed after those that it waits for.
type problem struct {
	jobs []job
	// temps holds each temporary's aligned size.
	temps []int
	lanes int
}

// sorted puts jobs in an order that their dependencies allow, as near their
// present one as it can. If there is none it returns a cycle of jobs.
func sorted(jobs []job) (ordered []job, cycle []int) {
	waiting, followers := make([]int, len(jobs)), followersOf(jobs)
	ready := &queue{}
	for i := range jobs {
		waiting[i] = len(jobs[i].after)
		if waiting[i] == 0 {
			ready.push(int64(i), i)
		}
	}
	position := make([]int, len(jobs))
	for ready.Len() > 0 {
		i := ready.pop().job
		position[i] = len(ordered)
		j := jobs[i]
		j.after = slices.Clone(j.after)
		for k, earlier := range j.after {
			j.after[k] = position[earlier]
		}
		ordered = append(ordered, j)
		for _, follower := range followers[i] {
			waiting[follower]--
			if waiting[follower] == 0 {
				ready.push(int64(follower), follower)
			}
		}
	}
	if len(ordered) == len(jobs) {
		return ordered, nil
	}
	// Each job that is left waits for another that is, so following them comes round.
	stuck := func(i int) bool { return waiting[i] > 0 }
	seenAt := map[int]int{}
	start := slices.IndexFunc(waiting, func(n int) bool { return n > 0 })
	for i := start; ; i = jobs[i].after[slices.IndexFunc(jobs[i].after, stuck)] {
		if first, seen := seenAt[i]; seen {
			return nil, cycle[first:]
		}
		seenAt[i], cycle = len(cycle), append(cycle, i)
	}
}

func followersOf(jobs []job) [][]int {
	followers := make([][]int, len(jobs))
	for i := range jobs {
		for _, earlier := range jobs[i].after {
			followers[earlier] = append(followers[earlier], i)
		}
	}
	return followers
}

// queue gives out jobs by least key, then least index.
type queue []entry

type entry struct {
	key int64
	job int
}

func (q *queue) push(key int64, job int) { heap.Push(q, entry{key, job}) }
func (q *queue) pop() entry              { return heap.Pop(q).(entry) }

func (q queue) Len() int { return len(q) }
func (q queue) Less(i, j int) bool {
	return q[i].key < q[j].key || q[i].key == q[j].key && q[i].job < q[j].job
}
func (q queue) Swap(i, j int)  { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(item any) { *q = append(*q, item.(entry)) }

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
