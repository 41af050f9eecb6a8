package ccl

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// policyRecordStream is oplog.Record.Stream for a stream without a number.
	policyRecordStream = -1
	// publishedTransfers is how many transfers of one batch go in the operation log.
	publishedTransfers = 16
)

// record numbers the task's communication and logs it for the agent. The caller holds world.mu.
func (t *task) record(stream int32) {
	if !t.communicates() {
		return
	}
	c, op := t.comm, &t.op
	add := func(transfer *backend.Transfer) {
		t.records = append(t.records, oplog.Record{Device: t.engine != c.world.host})
		c.issue(&t.records[len(t.records)-1], op, transfer, stream)
	}
	if op.Kind != backend.Batch {
		add(nil)
	}
	for i := range op.Transfers {
		if op.Transfers[i].Peer != c.Rank() {
			add(&op.Transfers[i])
		}
	}
	for i := range min(len(t.records), publishedTransfers) {
		t.tickets = append(t.tickets, c.world.member.Board.Begin(&t.records[i]))
	}
}

// issue describes in r the communicator's next collective or, unless that is nil, transfer. The caller holds world.mu.
func (c *Comm) issue(r *oplog.Record, op *backend.Op, transfer *backend.Transfer, stream int32) {
	r.Comm, r.Stream, r.Kind, r.Seq = c.group.ID, stream, op.Kind, c.issued.take(transfer)
	if transfer != nil {
		c.describeTransfer(r, transfer)
		return
	}
	r.Count, r.Type, r.Reduction, r.Peer = int64(op.Count), op.Type, op.Reduction, -1
	if op.Kind != backend.AllToAllV {
		r.Count += int64(sum(op.Counts))
	}
	if op.Kind.Shape().Rooted {
		r.Peer = int32(c.group.Members[op.Root])
	}
}

func (c *Comm) describeTransfer(r *oplog.Record, x *backend.Transfer) {
	r.Count, r.Type = int64(elements(x.Type, x.Buffer.Size)), x.Type
	r.Peer, r.Send = int32(c.group.Members[x.Peer]), x.Send
}

const spansPerMessage = 4096

// timeline collects the spans for --trace.
type timeline struct {
	member *rankconn.Member

	mu    sync.Mutex
	spans []agentapi.Span
}

// now reads the clock only if there is a trace.
func (l *timeline) now() int64 {
	if !l.member.Trace {
		return 0
	}
	return time.Now().UnixNano()
}

// add notes that t ran from began until ended.
func (l *timeline) add(t *task, stream string, began, ended int64) {
	if !l.member.Trace || t.name == "" || t.op.Kind == 0 && len(t.steps) == 0 {
		return
	}
	span := agentapi.Span{Name: t.name, Stream: stream, Start: began, End: ended,
		Bytes: max(t.op.Dst.Size, t.op.Src.Size)}
	for _, x := range t.op.Transfers {
		span.Bytes += x.Buffer.Size
	}
	l.mu.Lock()
	l.spans = append(l.spans, span)
	full := len(l.spans) >= spansPerMessage
	l.mu.Unlock()
	if full {
		l.flush()
	}
}

func (l *timeline) flush() {
	l.mu.Lock()
	spans := l.spans
	l.spans = nil
	l.mu.Unlock()
	if len(spans) > 0 {
		l.member.Tell(agentapi.TypeTrace.Frame(spans))
	}
}
