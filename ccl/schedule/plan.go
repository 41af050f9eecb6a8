package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/operation"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Plan is a schedule with its memory. Compute runs on stream 0, and collectives
// on streams from 1, two for each communicator: one for those that reduce, one for the rest.
type Plan struct {
	comms      []*ccl.Comm
	nodes      []node
	arena      ccl.Buffer
	offsets    []int
	streams    int
	actions    []action
	prediction Prediction
	closed     bool
}

// action starts one job.
type action struct {
	nodes  []int
	number int
	stream ccl.Stream
	at     time.Duration
	// after indexes the actions, on other streams or communicators, that must succeed first.
	after []int
	start func(ccl.Stream) *ccl.Work
}

// Prediction is what the costs say of a plan.
type Prediction struct {
	// Time is one run's, and ProgramOrder what it would be without scheduling.
	Time, ProgramOrder time.Duration
	// Stall is the part of Time in which nothing computes.
	Stall time.Duration
	// Memory is the bytes allocated for temporaries.
	Memory int
	// Collectives counts them after combining.
	Collectives int
}

func (g *graph) newPlan(ctx context.Context, s solution, oneStream bool) (*Plan, error) {
	arena, err := g.comms[0].Alloc(ctx, ccl.Uint8, s.arena)
	if err != nil {
		g.comms[0].Abort(err) // the others would wait for this rank
		return nil, fmt.Errorf("%w: set Options.MemoryLimit below %d", err, s.arena)
	}
	p := &Plan{comms: slices.Clone(g.comms), nodes: slices.Clone(g.nodes), arena: arena, offsets: s.offsets,
		streams: 2*s.lanes - 1}
	p.prediction = Prediction{Time: s.end, Stall: s.end, Memory: s.arena}
	position := make([]int, len(s.jobs))
	// awaited holds, for each stream, the latest action of each stream that it has waited for, plus 1.
	awaited := make([]int, p.streams*p.streams)
	// tails holds each stream's latest action.
	tails := map[int]int{}
	for _, i := range s.order {
		j, first := &s.jobs[i], &g.nodes[s.jobs[i].nodes[0]]
		a := action{nodes: j.nodes, number: j.stream, at: s.start[i], start: p.starter(j, s.temps)}
		if oneStream {
			a.number = 0
		}
		a.stream = g.comms[first.comm].Stream(a.number)
		var earlier []int
		for _, other := range slices.Concat(j.after, s.reuses[i]) {
			earlier = append(earlier, position[other])
		}
		for _, other := range slices.Backward(sortedSet(earlier)) {
			number := p.actions[other].number
			if latest := &awaited[a.number*p.streams+number]; number != a.number && other >= *latest {
				a.after, *latest = append(a.after, other), other+1
			}
		}
		// A stream runs on after a failure, which stops only its own communicator.
		if tail, ok := tails[a.number]; ok && g.nodes[p.actions[tail].nodes[0]].comm != first.comm {
			a.after = append(a.after, tail)
		}
		tails[a.number] = len(p.actions)
		position[i], p.actions = len(p.actions), append(p.actions, a)
		if first.kind == compute {
			p.prediction.Stall -= j.cost
		} else {
			p.prediction.Collectives++
		}
	}
	return p, nil
}

func (p *Plan) resolve(v Value) ccl.Buffer {
	if v.temp == 0 {
		return v.buffer
	}
	offset := p.offsets[v.temp-1]
	return p.arena.Range(offset+int(v.lo), offset+int(v.hi)).As(v.typ)
}

func (p *Plan) resolveAll(values []Value) (buffers []ccl.Buffer) {
	for _, v := range values {
		buffers = append(buffers, p.resolve(v))
	}
	return buffers
}

// starter returns the function that puts a job in a stream.
func (p *Plan) starter(j *job, tempSizes []int) func(ccl.Stream) *ccl.Work {
	n := &p.nodes[j.nodes[0]]
	reads, writes := p.resolveAll(n.reads), p.resolveAll(n.writes)
	switch {
	case n.run != nil:
		run := func() error { return n.run(reads, writes) }
		return func(s ccl.Stream) *ccl.Work { return s.Func(n.name, run) }
	case n.launch != nil:
		launch := func(stream uintptr) error { return n.launch(stream, reads, writes) }
		return func(s ccl.Stream) *ccl.Work { return s.Launch(n.name, launch) }
	case n.kind == compute:
		return func(s ccl.Stream) *ccl.Work { return s.Copy(writes[0], reads[0]) }
	case len(j.nodes) == 1:
		return n.call(writes[0], reads[0]).Start
	}
	dst, src, in, out := p.pack(j.nodes, p.arena.Range(p.offsets[j.bucket], p.offsets[j.bucket]+tempSizes[j.bucket]))
	return func(s ccl.Stream) *ccl.Work {
		for _, pair := range in {
			s.Copy(pair[0], pair[1])
		}
		last := n.call(dst, src).Start(s)
		for _, pair := range out {
			last = s.Copy(pair[1], pair[0])
		}
		return last
	}
}

func (n *node) call(dst, src ccl.Buffer) *operation.Call {
	call := &operation.Call{Kind: n.kind, Reduction: n.reduction, Root: n.root, Dst: dst, Src: src}
	if n.kind == backend.Batch {
		call.Transfers = []ccl.Transfer{ccl.SendTo(src, n.to), ccl.RecvFrom(dst, n.root)}
	}
	return call
}

// Run performs the step, after what is already in its streams, and returns when
// it is done. Every rank calls it. An error, or the end of ctx, aborts the graph's communicators.
func (p *Plan) Run(ctx context.Context) error {
	if p.closed {
		return fmt.Errorf("schedule: %w: the plan is closed", ccl.ErrInvalid)
	}
	if err := p.synchronize(ctx); err != nil {
		return err
	}
	works := make([]*ccl.Work, len(p.actions))
	for i, a := range p.actions {
		for _, earlier := range a.after {
			a.stream.After(works[earlier])
		}
		works[i] = a.start(a.stream)
		if works[i].Err() != nil {
			p.abort(works[i].Err())
			break
		}
	}
	return p.synchronize(ctx)
}

func (p *Plan) synchronize(ctx context.Context) (err error) {
	// Once the communicators have failed, their work ends soon.
	defer context.AfterFunc(ctx, func() { p.abort(context.Cause(ctx)) })()
	for number := range p.streams {
		streamErr := p.comms[0].Stream(number).Synchronize(context.WithoutCancel(ctx))
		if streamErr != nil && err == nil {
			err = errors.Join(streamErr, context.Cause(ctx))
			p.abort(err)
		}
	}
	return err
}

func (p *Plan) abort(cause error) {
	for _, comm := range p.comms {
		comm.Abort(cause)
	}
}

// Prediction returns what the costs say of the plan.
func (p *Plan) Prediction() Prediction { return p.prediction }

// String lists the schedule: when each node should start, on which stream, and which it waits for on other
// streams or communicators.
func (p *Plan) String() string {
	var text strings.Builder
	name := func(a action) string {
		if len(a.nodes) > 1 {
			return fmt.Sprintf("nodes %v (%s)", a.nodes, p.nodes[a.nodes[0]].name)
		}
		return label(a.nodes[0], p.nodes[a.nodes[0]].name)
	}
	for _, a := range p.actions {
		fmt.Fprintf(&text, "%10v  stream %d  %s", a.at.Round(time.Microsecond), a.number, name(a))
		for _, earlier := range a.after {
			fmt.Fprintf(&text, ", after %s", name(p.actions[earlier]))
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// Close frees the temporaries.
func (p *Plan) Close() error {
	if p.closed {
		return nil
	}
	p.closed = true
	return p.arena.Free()
}
