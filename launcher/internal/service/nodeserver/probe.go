package nodeserver

import (
	"math"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// closedPerRank bounds the communicators that are remembered after they have closed.
	closedPerRank = 64
	// A report holds so many of each member's collectives: fewer, the more ranks share reportedInAll.
	leastReported, mostReported, reportedInAll = 8, 128, 8192
)

// probes keeps the segments in which the ranks' probes publish the operations of NCCL and Gloo.
type probes struct {
	server *Server
	// hooks is nil unless the job is inspected.
	hooks *probe.Hooks
	// members is in the order of opening.
	members []*probed
}

// probed is one membership. Once it has closed, it has no segment, and its activity is as of closedAt.
type probed struct {
	watchdog.Member
	segment  *probe.Segment
	closedAt time.Time
	// traced is the number of the first collective that is not on the timeline.
	traced uint64
}

func newProbes(s *Server) *probes {
	p := &probes{server: s}
	if s.config.Inspect {
		p.hooks = probe.NewHooks(job.Strings(s.config.Environ).Getenv)
	}
	return p
}

func (p *probes) connected(c *client) {
	if p.hooks != nil {
		c.handle(probe.TypeOpen.Handle(func(m probe.Membership, f wire.Frame) error { return p.open(c, m, f) }))
	}
}

// AddProbes returns a rank's environment with what makes it load the probes. It may reuse environ.
func (s *Server) AddProbes(environ []string) []string {
	if s.probes.hooks == nil {
		return environ
	}
	return s.probes.hooks.Apply(environ)
}

func (p *probes) open(c *client, membership probe.Membership, f wire.Frame) error {
	if err := c.claim(membership.Rank); err != nil {
		return err
	}
	segment, file, err := probe.NewSegment(membership.Size, c.node.Job.Trace)
	if err != nil {
		return err
	}
	m := &probed{Member: watchdog.Member{Membership: membership}, segment: segment}
	p.members = append(p.members, m)
	c.atClose(func() { p.close(m) })
	c.atClose(c.rank.AddInput(c)) // so that it has closed by the time that the rank's exit is told
	c.Reply(f.ID, nil, file)
	return nil
}

func (p *probes) close(m *probed) {
	p.trace(m, true)
	m.Activity, m.Closed, m.closedAt = p.read(m), true, time.Now()
	_ = m.segment.Close() // it is only memory
	m.segment = nil
	closed := slices.DeleteFunc(slices.Clone(p.members), func(o *probed) bool { return !o.Closed || o.Rank != m.Rank })
	if len(closed) > closedPerRank {
		oldest := slices.MinFunc(closed, func(a, b *probed) int { return a.closedAt.Compare(b.closedAt) })
		p.members = slices.DeleteFunc(p.members, func(o *probed) bool { return o == oldest })
	}
}

// read times operations from the job's last resumption at the earliest, since time under Ctrl-Z must not count.
func (p *probes) read(m *probed) probe.Activity {
	limit := min(max(reportedInAll/p.server.node.Job.Size(), leastReported), mostReported)
	activity := m.segment.Read(0, limit)
	for _, operations := range [][]probe.Operation{activity.Collectives, activity.Transfers} {
		for i := range operations {
			operations[i].Age = min(operations[i].Age, p.server.clock.SinceResumed())
		}
	}
	return activity
}

// report returns every membership.
func (p *probes) report() (members []watchdog.Member) {
	for _, m := range p.members {
		member := m.Member
		if !m.Closed {
			member.Activity = p.read(m)
		}
		members = append(members, member)
	}
	return members
}

// sample extends the timeline, and reports whether any communicator is open.
func (p *probes) sample() (open bool) {
	for _, m := range p.members {
		if !m.Closed {
			open = true
			p.trace(m, false)
		}
	}
	return open
}

// trace sends the collectives that are done. Unless it is the last call, it stops at one that may yet be.
func (p *probes) trace(m *probed, last bool) {
	if !p.server.node.Job.Trace {
		return
	}
	operations := m.segment.Read(m.traced, math.MaxInt).Collectives
	now := time.Now()
	var spans []agentapi.Span
	for i, op := range operations {
		if op.State == probe.Done {
			start := now.Add(-op.Age).UnixNano()
			end := start + int64(op.Took)
			spans = append(spans, agentapi.Span{Name: op.Name, Stream: m.Library, Start: start, End: end})
		} else if !last && len(operations)-i < spansPerFrame {
			break
		}
		m.traced = op.Number + 1
	}
	for part := range slices.Chunk(spans, spansPerFrame) {
		p.server.node.Tell(service.TypeTrace.Frame(service.Spans{Rank: m.Rank, Spans: part}))
	}
}
