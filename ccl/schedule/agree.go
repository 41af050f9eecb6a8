package schedule

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// summary is what the ranks compare first.
type summary struct{ failed, nodes, programOrder, memoryLimit, digest int64 }

// agree returns an error on every rank unless all have the same sound graph and
// options. Otherwise it gives each job the highest cost that any rank expects.
func (g *graph) agree(ctx context.Context, jobs []job, options Options, unsound error) error {
	comm := g.comms[0]
	digests := g.digests(jobs)
	mine := []int64{flag(unsound != nil), int64(len(g.nodes)), flag(options.ProgramOrder), int64(options.MemoryLimit),
		digest(digests)}
	all := make([]int64, len(mine)*comm.Size())
	if err := comm.AllGather(ctx, ccl.Slice(all), ccl.Slice(mine)); err != nil || unsound != nil {
		return errors.Join(unsound, err)
	}
	var ranks []summary
	for v := range slices.Chunk(all, len(mine)) {
		ranks = append(ranks, summary{v[0], v[1], v[2], v[3], v[4]})
	}
	if rank := slices.IndexFunc(ranks, func(s summary) bool { return s.failed != 0 }); rank >= 0 {
		return fmt.Errorf("%w: rank %d's graph has a mistake, which its own error explains", ccl.ErrInvalid, rank)
	}
	if rank := slices.IndexFunc(ranks, func(s summary) bool { return s != ranks[0] }); rank >= 0 {
		return g.difference(ctx, rank, ranks[0], ranks[rank], digests)
	}
	costs := make([]int64, len(jobs))
	for i := range jobs {
		costs[i] = int64(jobs[i].cost)
	}
	if err := comm.AllReduce(ctx, ccl.Slice(costs), ccl.Slice(costs), ccl.Max); err != nil {
		return err
	}
	for i := range jobs {
		jobs[i].cost = time.Duration(costs[i])
	}
	return nil
}

// difference explains how a rank's graph departs from rank 0's.
func (g *graph) difference(ctx context.Context, rank int, first, other summary, digests []int64) error {
	const remedy = "every rank must build the same graph"
	switch {
	case first.nodes != other.nodes:
		return fmt.Errorf("%w: rank 0 has %d nodes and rank %d has %d: %s", ccl.ErrInvalid, first.nodes, rank,
			other.nodes, remedy)
	case first.programOrder != other.programOrder || first.memoryLimit != other.memoryLimit:
		return fmt.Errorf("%w: ranks 0 and %d pass different Options: give all the same", ccl.ErrInvalid, rank)
	}
	firsts, others := make([]int64, first.nodes), make([]int64, first.nodes)
	copy(firsts, digests)
	copy(others, digests)
	if err := errors.Join(g.comms[0].Broadcast(ctx, ccl.Slice(firsts), 0),
		g.comms[0].Broadcast(ctx, ccl.Slice(others), rank)); err != nil {
		return err
	}
	i, name := 0, "not on this rank"
	for i < len(firsts)-1 && firsts[i] == others[i] {
		i++
	}
	if i < len(g.nodes) {
		name = g.nodes[i].name
	}
	return fmt.Errorf("%w: ranks 0 and %d differ first in %s, in its kind, sizes or dependencies: %s", ccl.ErrInvalid,
		rank, label(i, name), remedy)
}

// digests sums up all that bears on each job's place in the schedule, but its cost.
func (g *graph) digests(jobs []job) []int64 {
	digests := make([]int64, len(jobs))
	for i, j := range jobs {
		n := &g.nodes[j.nodes[0]]
		facts := []int64{int64(n.kind), int64(j.lane), int64(len(j.after))}
		for _, earlier := range j.after {
			facts = append(facts, int64(earlier))
		}
		for _, temp := range j.temps {
			facts = append(facts, int64(temp), int64(g.temps[temp]))
		}
		if n.kind != compute {
			root, ranks := n.root, g.comms[n.comm].Size()
			if n.kind == backend.Batch {
				root = (n.to - g.comms[n.comm].Rank() + ranks) % ranks
			}
			facts = append(facts, int64(n.comm), int64(ranks), int64(root), int64(n.reduction), int64(n.writes[0].typ),
				int64(n.bytes()), flag(g.combinable(n)))
		}
		digests[i] = digest(facts)
	}
	return digests
}

func digest(facts []int64) int64 {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.LittleEndian, facts) // a hash takes every write
	return int64(hash.Sum64())
}

func flag(on bool) int64 {
	if on {
		return 1
	}
	return 0
}
