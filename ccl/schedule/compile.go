package schedule

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/ccl"
)

// Options steers Compile. Every rank passes the same.
type Options struct {
	// ProgramOrder turns scheduling off: each node runs alone, in the order given.
	ProgramOrder bool
	// MemoryLimit bounds the bytes allocated for temporaries. Zero means no limit.
	MemoryLimit int
}

// Compile schedules the graph as it is now, and allocates its temporaries. It
// is collective. The caller closes the plan.
func (g *Graph) Compile(ctx context.Context, options Options) (*Plan, error) {
	plan, err := g.compile(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("schedule: %w", err)
	}
	return plan, nil
}

func (g *graph) compile(ctx context.Context, options Options) (*Plan, error) {
	p, unsound := g.problem()
	if unsound == nil && options.MemoryLimit < 0 {
		unsound = fmt.Errorf("%w: the memory limit is negative", ccl.ErrInvalid)
	}
	if err := g.agree(ctx, p.jobs, options, unsound); err != nil {
		return nil, err
	}
	p.jobs, _ = sorted(p.jobs) // problem has found no cycle
	limit := options.MemoryLimit
	if limit == 0 {
		limit = noLimit
	}
	best := p.layOut(p.inOrder())
	inOrder := best.end
	if best.arena > limit {
		return nil, fmt.Errorf("%w: temporaries need %d bytes even in program order, and the limit is %d: raise it, "+
			"or use each sooner after writing it",
			ccl.ErrInvalid, best.arena, limit)
	}
	if !options.ProgramOrder {
		best = p.solve(limit)
		if merged := g.combined(p); merged != nil {
			if s := merged.solve(limit); s.arena <= limit && s.end < best.end {
				best = s
			}
		}
	}
	plan, err := g.newPlan(ctx, best, options.ProgramOrder)
	if err == nil {
		plan.prediction.ProgramOrder = inOrder
	}
	return plan, err
}

// problem returns a job for each node, in the nodes' order, and any mistake in the graph.
func (g *graph) problem() (*problem, error) {
	p := &problem{lanes: 1 + len(g.comms)}
	if g.err != nil {
		return p, g.err
	}
	after, err := g.dependencies()
	if err != nil {
		return p, fmt.Errorf("%w: %w", ccl.ErrInvalid, err)
	}
	for _, size := range g.temps {
		p.temps = append(p.temps, aligned(size))
	}
	m, oneAtATime := g.machine(), g.comms[0].Setup().Backend.Ordered
	for i := range g.nodes {
		n := &g.nodes[i]
		j := job{nodes: []int{i}, cost: m.cost(n), after: after[i]}
		if n.kind != compute && oneAtATime {
			j.lane, j.stream = 1, 1
		} else if n.kind != compute {
			// A reduction's kernel may queue behind compute. On another stream, transfers keep the link busy meanwhile.
			j.lane, j.stream = 1+n.comm, 1+2*n.comm+int(flag(n.kind.Reduces()))
		}
		for _, v := range slices.Concat(n.reads, n.writes) {
			if v.temp > 0 {
				j.temps = append(j.temps, v.temp-1)
			}
		}
		j.temps = sortedSet(j.temps)
		p.jobs = append(p.jobs, j)
	}
	if _, cycle := sorted(p.jobs); cycle != nil {
		var labels []string
		for _, i := range append(cycle, cycle[0]) {
			labels = append(labels, label(i, g.nodes[i].name))
		}
		return p, fmt.Errorf("%w: the graph has a cycle, %s: remove an Order", ccl.ErrInvalid,
			strings.Join(labels, " waits for "))
	}
	return p, nil
}

// aligned rounds a temporary's size up to what device libraries expect of an address.
func aligned(size int) int {
	const alignment = 256
	return (size + alignment - 1) / alignment * alignment
}
