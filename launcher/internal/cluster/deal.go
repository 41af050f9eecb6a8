package cluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// These functions give out ranks before any node is surveyed. They return an index of the hosts for each rank.

var errTooManyRanks = fmt.Errorf("the ranks are too many: the limit is %d", job.MaxRanks)

// sequenceOf returns the entries of the list that the hosts come from, in order.
func sequenceOf(hosts []job.Host) []int {
	type entry struct{ position, host int }
	var entries []entry
	for i, h := range hosts {
		if h.Mentions == nil {
			entries = append(entries, entry{i, i})
		}
		for _, m := range h.Mentions {
			entries = append(entries, slices.Repeat([]entry{{m.Position, i}}, 1+m.Repeats)...)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.position - b.position })
	sequence := make([]int, len(entries))
	for i, e := range entries {
		sequence[i] = e.host
	}
	return sequence
}

// takeEntries returns the first size entries of a sequence, or all if size is 0.
func takeEntries(sequence []int, size int) ([]int, error) {
	if size = cmp.Or(size, max(len(sequence), 1)); size > len(sequence) {
		return nil, fmt.Errorf("--map-by seq needs an entry of the host list for each of its %d ranks, and %d are "+
			"left: repeat a host for each of its ranks", size, len(sequence))
	}
	return sequence[:size], nil
}

// deal gives a program's ranks the slots that earlier programs have not used, and shares the rest evenly.
// A bare name has one slot. With size 0, there are as many ranks as slots.
func deal(layout *job.Layout, hosts []job.Host, size int, used func(host int) int) ([]int, error) {
	perNode := layout.PerNode
	if layout.PerUnit != "" {
		perNode = 0 // the plan checks it
	}
	slots := func(i int) int { return cmp.Or(perNode, hosts[i].Slots, 1) }
	limit := func(i int) int { return min(cmp.Or(perNode, job.MaxRanks), cmp.Or(hosts[i].MaxSlots, job.MaxRanks)) }
	for i, all := 0, size == 0; all && i < len(hosts); i++ {
		size += slots(i)
	}
	if size > job.MaxRanks {
		return nil, errTooManyRanks
	}
	counts, left := make([]int, len(hosts)), size
	for i := 0; i < len(hosts) && layout.MapBy != job.UnitNode; i++ {
		counts[i] = min(max(slots(i)-used(i), 0), left)
		left -= counts[i]
	}
	for _, bound := range []func(int) int{slots, limit} {
		inTurn(len(hosts), func(i int) bool {
			if left == 0 || used(i)+counts[i] >= bound(i) {
				return false
			}
			counts[i], left = counts[i]+1, left-1
			return true
		})
	}
	if left > 0 {
		return nil, fmt.Errorf("%d ranks are too many: -N or max_slots leaves room for %d on its hosts", size,
			size-left)
	}
	var hostOf []int
	inTurn(len(hosts), func(i int) bool {
		count := counts[i]
		if cmp.Or(layout.RankBy, layout.MapBy) == job.UnitNode {
			count = min(count, 1)
		}
		hostOf, counts[i] = append(hostOf, slices.Repeat([]int{i}, count)...), counts[i]-count
		return counts[i] > 0
	})
	return hostOf, nil
}

// inTurn goes round the hosts until give has returned false for each.
func inTurn(hosts int, give func(host int) bool) {
	open := make([]int, hosts)
	for i := range open {
		open[i] = i
	}
	for len(open) > 0 {
		open = slices.DeleteFunc(open, func(i int) bool { return !give(i) })
	}
}

// keepCount applies --nodes. As under srun, ranks that are counted are then shared evenly.
func (c *Choice) keepCount() error {
	count := c.Spec.Nodes.Count
	switch c.pool = c.Hosts; {
	case count == 0:
		return nil
	case count > len(c.Hosts):
		return fmt.Errorf("--nodes %d asks for more than the job's %d: gorun allocates none, so call it inside "+
			"salloc or sbatch, or name the hosts with -H", count, len(c.Hosts))
	}
	c.Hosts = slices.Clone(c.Hosts[:count])
	if size := statedSize(&c.Spec); size > 0 && c.Spec.Layout.PerNode == 0 {
		shares := evenShares(size, count)
		c.Hosts = c.Hosts[:len(shares)]
		for i, share := range shares {
			c.Hosts[i].Slots, c.Hosts[i].Mentions = share, nil
		}
	}
	return nil
}

// statedSize returns the job's number of ranks, or 0 if a program leaves its own to the plan.
func statedSize(spec *job.Spec) (size int) {
	for _, program := range spec.Programs {
		if program.Ranks == 0 {
			return 0
		}
		size += program.Ranks
	}
	return size
}

// evenShares divides ranks between hosts, without those that get none.
func evenShares(size, hosts int) []int {
	shares := make([]int, min(size, hosts))
	for i := range shares {
		shares[i] = (size + hosts - 1 - i) / hosts
	}
	return shares
}
