// Package schedule hides communication behind compute.
//
// A program describes one step as a [Graph]: compute functions and collectives
// in program order, with the memory that each reads and writes. [Graph.Compile]
// starts each collective as early and waits for it as late as the data allow,
// puts independent compute in between, combines small collectives, and keeps
// temporaries under a memory limit. The [Plan] gives the results of program
// order, and can be run any number of times.
//
// Every rank builds the same graph and gets the same schedule. A Graph and its
// plans are for one goroutine at a time.
package schedule

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Graph is one step of a program. A mistake in building it is reported by Compile.
type Graph struct {
	*graph
	// on indexes graph.comms.
	on int
}

type graph struct {
	comms []*ccl.Comm
	nodes []node
	// temps holds each temporary's size in bytes.
	temps []int
	// orders holds the pairs from Order.
	orders [][2]int
	err    error
}

// compute is the kind of a node that is no collective.
const compute backend.Kind = 0

type node struct {
	name          string
	kind          backend.Kind
	reads, writes []Value
	// cost is 0 until it is given or measured.
	cost     time.Duration
	measured bool

	// A compute node with neither function is a copy.
	run    func(reads, writes []ccl.Buffer) error
	launch func(stream uintptr, reads, writes []ccl.Buffer) error

	comm      int
	reduction ccl.Reduction
	// root is also the source of a shift, whose destination is to.
	root, to int
}

// New returns an empty graph for the ranks of comm.
func New(comm *ccl.Comm) *Graph { return &Graph{graph: &graph{comms: []*ccl.Comm{comm}}} }

// On returns the same graph, but with the collectives that are added through
// the result on comm, which is split from the graph's communicator.
func (g *Graph) On(comm *ccl.Comm) *Graph {
	if comm == nil {
		g.failf("On: the communicator is nil")
		return g
	}
	if !slices.Contains(g.comms, comm) {
		g.comms = append(g.comms, comm)
	}
	return &Graph{graph: g.graph, on: slices.Index(g.comms, comm)}
}

func (g *graph) failf(format string, args ...any) {
	if g.err == nil {
		g.err = fmt.Errorf("%w: %w", ccl.ErrInvalid, fmt.Errorf(format, args...))
	}
}

// Value is memory that nodes read and write: the program's, or a temporary.
type Value struct {
	graph *graph
	// temp is 1 + the temporary's index, or 0 for the program's buffer.
	temp   int
	buffer ccl.Buffer
	typ    ccl.Type
	// lo and hi are addresses, or offsets in the temporary.
	lo, hi uint64
}

// Use returns a value for the program's buffer, which must outlive the graph's plans.
func (g *Graph) Use(buffer ccl.Buffer) Value {
	lo, hi, err := buffer.Extent()
	if err != nil {
		g.failf("Use: %w", err)
		return Value{}
	}
	return Value{graph: g.graph, buffer: buffer, typ: buffer.Type(), lo: lo, hi: hi}
}

// Temp returns n elements, placed as by Comm.Alloc, that live from the first
// node that uses them to the last. Temporaries count against the memory limit.
func (g *Graph) Temp(t ccl.Type, n int) Value {
	const maxTemp = 1 << 42
	if t.Size() == 0 || n < 0 || n > maxTemp {
		g.failf("Temp: cannot hold %d elements of %v", n, t)
		return Value{}
	}
	g.temps = append(g.temps, n*t.Size())
	return Value{graph: g.graph, temp: len(g.temps), typ: t, hi: uint64(n * t.Size())}
}

// Len returns the number of elements.
func (v Value) Len() int { return v.size() / max(v.typ.Size(), 1) }

func (v Value) size() int { return int(v.hi - v.lo) }

// Range returns elements lo up to, not including, hi.
func (v Value) Range(lo, hi int) Value {
	if lo < 0 || hi < lo || hi > v.Len() {
		if v.graph != nil {
			v.graph.failf("Range(%d, %d) is outside a value of %d elements", lo, hi, v.Len())
		}
		return Value{}
	}
	if v.temp == 0 {
		v.buffer = v.buffer.Range(lo, hi)
	}
	v.lo, v.hi = v.lo+uint64(lo*v.typ.Size()), v.lo+uint64(hi*v.typ.Size())
	return v
}

// Node names a compute function or a collective of a graph.
type Node struct {
	graph *graph
	index int
}

// Task is a compute function. It must touch no memory of the graph but that which it lists.
type Task struct {
	Name string
	// A value that is updated belongs in Writes alone or in both.
	Reads, Writes []Value
	// Cost is the expected time. Zero means an estimate from the bytes touched.
	Cost time.Duration
	// Set either Run, which computes on the host, or Launch, which enqueues
	// kernels on a vendor's stream and needs rank placement. Each is given the
	// memory of Reads and Writes.
	Run    func(reads, writes []ccl.Buffer) error
	Launch func(stream uintptr, reads, writes []ccl.Buffer) error
}

// Compute adds a task. Tasks run one at a time.
func (g *Graph) Compute(task Task) Node {
	if (task.Run == nil) == (task.Launch == nil) || task.Cost < 0 {
		g.failf("task %q needs either Run or Launch, and a cost of 0 or more", task.Name)
	}
	return g.add(node{name: task.Name, reads: slices.Clone(task.Reads), writes: slices.Clone(task.Writes),
		cost: task.Cost, run: task.Run, launch: task.Launch})
}

// Copy adds a [ccl.Comm.Copy], which counts as compute: on a GPU it needs compute units.
func (g *Graph) Copy(dst, src Value) Node {
	if dst.typ != src.typ || dst.Len() != src.Len() {
		g.failf("%s: dst has %d %v and src %d %v", label(len(g.nodes), "copy"), dst.Len(), dst.typ, src.Len(), src.typ)
	}
	return g.add(node{name: "copy", reads: []Value{src}, writes: []Value{dst}})
}

// AllReduce adds a [ccl.Comm.AllReduce].
func (g *Graph) AllReduce(dst, src Value, op ccl.Reduction) Node {
	return g.collective(node{kind: backend.AllReduce, reduction: op}, dst, src)
}

// AllGather adds a [ccl.Comm.AllGather].
func (g *Graph) AllGather(dst, src Value) Node {
	return g.collective(node{kind: backend.AllGather}, dst, src)
}

// ReduceScatter adds a [ccl.Comm.ReduceScatter].
func (g *Graph) ReduceScatter(dst, src Value, op ccl.Reduction) Node {
	return g.collective(node{kind: backend.ReduceScatter, reduction: op}, dst, src)
}

// AllToAll adds a [ccl.Comm.AllToAll].
func (g *Graph) AllToAll(dst, src Value) Node {
	return g.collective(node{kind: backend.AllToAll}, dst, src)
}

// Broadcast adds a [ccl.Comm.Broadcast].
func (g *Graph) Broadcast(x Value, root int) Node {
	return g.collective(node{kind: backend.Broadcast, root: root}, x, x)
}

// Shift adds an exchange in which every rank r sends src to rank r+by, modulo
// the number of ranks, and receives dst from rank r-by.
func (g *Graph) Shift(dst, src Value, by int) Node {
	rank, size := g.comms[g.on].Rank(), g.comms[g.on].Size()
	by = (by%size + size) % size
	return g.collective(node{kind: backend.Batch, root: (rank + size - by) % size, to: (rank + by) % size}, dst, src)
}

func (g *Graph) collective(n node, dst, src Value) Node {
	n.comm, n.reads, n.writes = g.on, []Value{src}, []Value{dst}
	n.name = n.kind.String()
	if n.kind == backend.Batch {
		n.name = "shift"
	}
	size := g.comms[g.on].Size()
	dstShares, srcShares := n.shares(size)
	if dst.typ != src.typ || dst.Len()*srcShares != src.Len()*dstShares || dst.Len()%dstShares != 0 || n.root < 0 ||
		n.root >= size {
		g.failf("%s: dst of %d %v, src of %d %v and root %d do not fit %d ranks", label(len(g.nodes), n.name),
			dst.Len(), dst.typ, src.Len(), src.typ, n.root, size)
	}
	return g.add(n)
}

// shares returns how many ranks' shares a collective's buffers hold.
func (n *node) shares(ranks int) (dst, src int) {
	switch n.kind {
	case backend.AllGather:
		return ranks, 1
	case backend.ReduceScatter:
		return 1, ranks
	case backend.AllToAll:
		return ranks, ranks
	}
	return 1, 1
}

func (g *Graph) add(n node) Node {
	if slices.ContainsFunc(slices.Concat(n.reads, n.writes), func(v Value) bool { return v.graph != g.graph }) {
		g.failf("%s uses a value that is not from this graph's Use or Temp", label(len(g.nodes), n.name))
	}
	g.nodes = append(g.nodes, n)
	return Node{graph: g.graph, index: len(g.nodes) - 1}
}

// Order makes then wait for first, for a reason that their values do not show.
func (g *Graph) Order(first, then Node) {
	if first.graph != g.graph || then.graph != g.graph {
		g.failf("Order: a node is not from this graph")
		return
	}
	g.orders = append(g.orders, [2]int{first.index, then.index})
}

func label(index int, name string) string { return fmt.Sprintf("node %d (%s)", index, name) }
