package schedule

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// machine is the rough model that stands in for costs until they are measured.
type machine struct {
	latency, copyLatency time.Duration
	// bytesPerNanosecond is for communication, and memoryPerNanosecond for compute.
	bytesPerNanosecond, memoryPerNanosecond int
}

func (g *graph) machine() machine {
	if g.comms[0].Setup().Backend.DeviceMemory {
		return machine{latency: 20 * time.Microsecond, copyLatency: 3 * time.Microsecond, bytesPerNanosecond: 40,
			memoryPerNanosecond: 100}
	}
	return machine{latency: 5 * time.Microsecond, copyLatency: time.Microsecond / 2, bytesPerNanosecond: 5,
		memoryPerNanosecond: 5}
}

// bytes returns the size of a collective's larger buffer.
func (n *node) bytes() int { return max(n.reads[0].size(), n.writes[0].size()) }

func (m machine) cost(n *node) time.Duration {
	switch {
	case n.cost > 0:
		return n.cost
	case n.kind == backend.AllReduce: // a reduce-scatter, then an allgather
		return m.latency + time.Duration(2*n.bytes()/m.bytesPerNanosecond)
	case n.kind != compute:
		return m.latency + time.Duration(n.bytes()/m.bytesPerNanosecond)
	}
	touched := 0
	for _, v := range slices.Concat(n.reads, n.writes) {
		touched += v.size()
	}
	return m.copyLatency + time.Duration(touched/m.memoryPerNanosecond)
}

// Measure runs the step once, one node at a time, and keeps each node's time on
// the slowest rank as its cost for later calls of Compile. It is collective, and it is a real
// step with all its effects. Repeated calls keep the shortest times.
func (g *Graph) Measure(ctx context.Context) (err error) {
	plan, err := g.Compile(ctx, Options{ProgramOrder: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plan.Close()) }()
	if err := plan.synchronize(ctx); err != nil {
		return err
	}
	took := make([]time.Duration, len(g.nodes))
	for _, a := range plan.actions {
		// Ranks start together, so that no node's time includes waiting for a slower rank.
		if err := g.comms[0].Barrier(ctx); err != nil {
			return err
		}
		began := time.Now()
		a.start(a.stream)
		if err := plan.synchronize(ctx); err != nil {
			return err
		}
		took[a.nodes[0]] = max(time.Since(began), 1)
	}
	if err := g.comms[0].AllReduce(ctx, ccl.Slice(took), ccl.Slice(took), ccl.Max); err != nil {
		return err
	}
	for i := range g.nodes {
		if n := &g.nodes[i]; !n.measured || took[i] < n.cost {
			n.cost, n.measured = took[i], true
		}
	}
	return nil
}
