package place

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// turn is one entry of a host list as Hydra reads it: a node, and how many consecutive ranks it takes.
type turn struct {
	job.Mention
	node int
}

// turnsOf returns the entries of the host list in order, or nil if the job is not placed entry by entry.
func turnsOf(spec *job.Spec, nodes []jobplan.Node) []turn {
	if spec.Nodes.Dialect != job.DialectHydra && spec.Nodes.Dialect != job.DialectExact {
		return nil
	}
	var turns []turn
	for i, node := range nodes {
		mentions := node.Host.Mentions
		if mentions == nil { // it comes from no list that a user wrote
			mentions = []job.Mention{{Position: i, Slots: node.Host.Slots}}
		}
		for _, m := range mentions {
			if spec.Nodes.Dialect == job.DialectHydra {
				m.Slots = cmp.Or(node.Survey.PerNode, m.Slots, spec.Nodes.DefaultSlots, 1)
			}
			turns = append(turns, turn{m, i})
		}
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return a.Position - b.Position })
	return turns
}

// dealTurns gives out ranks entry by entry, and round again. It leaves out the nodes at the end that get none.
func dealTurns(turns []turn, capacities []capacity, size int) ([][]int, error) {
	if err := checkSize(capacities, size); err != nil {
		return nil, err
	}
	ranks := make([][]int, len(capacities))
	for rank, i := 0, 0; rank < size; i++ {
		t := turns[i%len(turns)]
		for end := min(rank+t.Slots, size); rank < end; rank++ {
			ranks[t.node] = append(ranks[t.node], rank)
		}
		if r := capacities[t.node]; len(ranks[t.node]) > r.limit {
			return nil, job.Usagef("%d ranks are too many for this order of hosts: the limit on %s is %d (%s)",
				size, r.name, r.limit, r.reason)
		}
	}
	if end := slices.IndexFunc(ranks, func(own []int) bool { return own == nil }); end >= 0 {
		ranks = ranks[:end]
	}
	return ranks, nil
}
