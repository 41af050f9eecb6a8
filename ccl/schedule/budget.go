package schedule

// budget decides whether a job may start ahead of its turn. It may if the jobs
// that have not started could still run in order within the limit, so a
// simulation never ends up with memory full and nothing able to run.
type budget struct {
	problem     *problem
	limit, live int
	// first and last are each temporary's users in program order. users counts the unfinished ones.
	first, last, users []int
	taken              []bool
	// profile holds, for each job, the bytes that would be live if the rest ran in order.
	profile maxTree
}

// noLimit stands for a limit that is never reached.
const noLimit = 1 << 62

func (p *problem) newBudget(limit int) *budget {
	n := len(p.temps)
	b := &budget{problem: p, limit: limit}
	if limit == noLimit {
		return b
	}
	b.first, b.last, b.users, b.taken = make([]int, n), make([]int, n), make([]int, n), make([]bool, n)
	b.profile = newMaxTree(len(p.jobs))
	for i := range p.jobs {
		for _, temp := range p.jobs[i].temps {
			b.users[temp]++
			if b.users[temp] == 1 {
				b.first[temp] = i
			}
			b.last[temp] = i
		}
	}
	for temp, size := range p.temps {
		if b.users[temp] > 0 {
			b.profile.add(b.first[temp], b.last[temp]+1, size)
		}
	}
	return b
}

// allows reports whether job i may start while oldest is the first that has not.
func (b *budget) allows(i, oldest int) bool {
	if b.limit == noLimit {
		return true
	}
	needed, until := 0, oldest
	for _, temp := range b.problem.jobs[i].temps {
		if !b.taken[temp] {
			needed, until = needed+b.problem.temps[temp], max(until, b.first[temp])
		}
	}
	return needed == 0 || b.live+needed <= b.limit && b.profile.max(oldest, until)+needed <= b.limit
}

func (b *budget) take(i int) {
	for _, temp := range b.problem.jobs[i].temps {
		if size := b.problem.temps[temp]; b.limit != noLimit && !b.taken[temp] {
			b.taken[temp], b.live = true, b.live+size
			b.profile.add(0, b.first[temp], size)
		}
	}
}

func (b *budget) release(i int) {
	if b.limit == noLimit {
		return
	}
	for _, temp := range b.problem.jobs[i].temps {
		b.users[temp]--
		if b.users[temp] == 0 {
			b.live -= b.problem.temps[temp]
			b.profile.add(0, b.last[temp]+1, -b.problem.temps[temp])
		}
	}
}

// maxTree is an array with additions to a range and maxima of a range, each in logarithmic time.
type maxTree struct {
	size int
	// added is what a cell adds to its whole range, and highest that range's maximum with it.
	added, highest []int
}

func newMaxTree(size int) maxTree {
	return maxTree{size: size, added: make([]int, 4*size), highest: make([]int, 4*size)}
}

func (t *maxTree) add(lo, hi, amount int) { t.visit(1, 0, t.size, lo, hi, amount) }

// max returns 0 for an empty range.
func (t *maxTree) max(lo, hi int) int { return max(t.visit(1, 0, t.size, lo, hi, 0), 0) }

// visit adds amount to lo..hi within the cell for from..to, and returns the maximum there.
func (t *maxTree) visit(cell, from, to, lo, hi, amount int) int {
	switch {
	case lo >= hi || hi <= from || to <= lo:
		return -noLimit
	case lo <= from && to <= hi:
		t.added[cell] += amount
		t.highest[cell] += amount
		return t.highest[cell]
	}
	middle := (from + to) / 2
	found := max(t.visit(2*cell, from, middle, lo, hi, amount), t.visit(2*cell+1, middle, to, lo, hi, amount))
	t.highest[cell] = t.added[cell] + max(t.highest[2*cell], t.highest[2*cell+1])
	return t.added[cell] + found
}
