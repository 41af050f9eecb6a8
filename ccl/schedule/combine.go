package schedule

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// combineBelow is the size in bytes under which a collective's time is mostly latency.
	combineBelow = 64 << 10
	// bucketLimit bounds a combined collective, so that its first member is not held up for long.
	bucketLimit = 1 << 20
)

// likeness is what collectives must share to be combined.
type likeness struct {
	// depth counts the small collectives on the longest path to it. Two of one depth cannot wait for each other.
	depth, comm, root int
	kind              backend.Kind
	typ               ccl.Type
	reduction         ccl.Reduction
}

func (g *graph) combinable(n *node) bool {
	onDevice := g.comms[0].Setup().Backend.DeviceMemory
	besideArena := func(v Value) bool { return v.temp > 0 || v.buffer.OnDevice() == onDevice }
	return n.kind != compute && n.kind != backend.Batch && n.bytes() < combineBelow && besideArena(n.reads[0]) &&
		besideArena(n.writes[0])
}

// combined returns p with like small collectives merged, or nil if there are none.
func (g *graph) combined(p *problem) *problem {
	merged := &problem{temps: slices.Clone(p.temps), lanes: p.lanes}
	depth, into := make([]int, len(p.jobs)), make([]int, len(p.jobs))
	open, filled := map[likeness]int{}, map[int]int{}
	for i, j := range p.jobs {
		for _, earlier := range j.after {
			depth[i] = max(depth[i], depth[earlier])
		}
		n := &g.nodes[j.nodes[0]]
		into[i] = len(merged.jobs)
		if g.combinable(n) {
			depth[i]++
			key := likeness{depth[i], n.comm, n.root, n.kind, n.writes[0].typ, n.reduction}
			if bucket, ok := open[key]; ok && filled[bucket]+n.bytes() <= bucketLimit {
				into[i] = bucket
			}
			open[key] = into[i]
			filled[into[i]] += n.bytes()
		}
		if into[i] == len(merged.jobs) {
			merged.jobs = append(merged.jobs, job{lane: j.lane, stream: j.stream})
		}
		target := &merged.jobs[into[i]]
		target.nodes, target.temps, target.cost = append(target.nodes, j.nodes...), append(target.temps, j.temps...),
			max(target.cost, j.cost)
		for _, earlier := range j.after {
			target.after = append(target.after, into[earlier])
		}
	}
	if len(merged.jobs) == len(p.jobs) {
		return nil
	}
	for i := range merged.jobs {
		j := &merged.jobs[i]
		if len(j.nodes) > 1 {
			j.bucket, j.cost = len(merged.temps), j.cost+g.packingCost(j.nodes)
			merged.temps, j.temps = append(merged.temps, aligned(g.bucketSize(j.nodes))), append(j.temps, j.bucket)
		}
		j.after, j.temps = sortedSet(j.after), sortedSet(j.temps)
	}
	merged.jobs, _ = sorted(merged.jobs) // merging within a depth makes no cycle
	return merged
}

// bucketSize returns the bytes for the members' sources, then their results.
func (g *graph) bucketSize(members []int) (size int) {
	for _, member := range members {
		size += g.nodes[member].reads[0].size() + g.nodes[member].writes[0].size()
	}
	return size
}

// packingCost is what a combined collective takes beyond its slowest member.
func (g *graph) packingCost(members []int) (cost time.Duration) {
	m := g.machine()
	for _, member := range members {
		n := &g.nodes[member]
		dstShares, srcShares := n.shares(g.comms[n.comm].Size())
		cost += time.Duration(dstShares+srcShares)*m.copyLatency + time.Duration(n.bytes()/m.bytesPerNanosecond)
	}
	return cost
}

// pack returns the two halves of a bucket, and the copies into the source and out of the result.
// Each half holds the ranks' shares in turn, and each share the members' in turn.
func (p *Plan) pack(members []int, bucket ccl.Buffer) (dst, src ccl.Buffer, in, out [][2]ccl.Buffer) {
	first := &p.nodes[members[0]]
	bucket = bucket.As(first.writes[0].typ)
	dstShares, srcShares := first.shares(p.comms[first.comm].Size())
	end := 0
	half := func(shares int, values func(*node) []Value) (ccl.Buffer, [][2]ccl.Buffer) {
		var pairs [][2]ccl.Buffer
		start := end
		for share := range shares {
			for _, member := range members {
				whole := p.resolve(values(&p.nodes[member])[0])
				n := whole.Len() / shares
				pairs = append(pairs, [2]ccl.Buffer{bucket.Range(end, end+n), whole.Range(share*n, (share+1)*n)})
				end += n
			}
		}
		return bucket.Range(start, end), pairs
	}
	src, in = half(srcShares, func(n *node) []Value { return n.reads })
	if first.kind == backend.Broadcast {
		return src, src, in, in
	}
	dst, out = half(dstShares, func(n *node) []Value { return n.writes })
	return dst, src, in, out
}
