package ccl

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/board"
	"github.com/gorun-hpc/gorun/internal/control"
	"github.com/gorun-hpc/gorun/internal/member"
	"github.com/gorun-hpc/gorun/internal/shape"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// policyRecordStream is board.Record.Stream for a stream without a number.
	policyRecordStream = -1
	// publishedTransfers is how many transfers of one batch go on the board.
	publishedTransfers = 16
)

// record numbers the task's communication and publishes it on the board. The caller holds world.mu.
func (t *task) record(stream int32) {
	if !t.communicates() {
		return
	}
	c, op := t.comm, &t.op
	if op.Kind != backend.Batch {
		r := t.addRecord(stream)
		r.Seq, r.Count, r.Type, r.Reduction, r.Peer = c.issued.collectives, int64(op.Count), op.Type, op.Reduction, -1
		c.issued.collectives++
		if op.Kind != backend.AllToAllV {
			r.Count += int64(sum(op.Counts))
		}
		if shape.Of(op.Kind).Rooted {
			r.Peer = int32(c.group.Members[op.Root])
		}
	}
	for i := range op.Transfers {
		if x := &op.Transfers[i]; x.Peer != c.Rank() {
			r, next := t.addRecord(stream), c.issued.of(x)
			r.Seq, r.Count, r.Type = *next, int64(x.Buffer.Size/x.Type.Size()), x.Type
			r.Peer, r.Send = int32(c.group.Members[x.Peer]), x.Send
			*next++
		}
	}
	for i := range min(len(t.records), publishedTransfers) {
		t.tickets = append(t.tickets, c.world.member.Board.Begin(&t.records[i]))
	}
}

func (t *task) addRecord(stream int32) *board.Record {
	t.records = append(t.records, board.Record{})
	r := &t.records[len(t.records)-1]
	r.Comm, r.Stream, r.Kind, r.Device = t.comm.group.ID, stream, t.op.Kind, t.engine != t.comm.world.host
	return r
}

const spansPerMessage = 4096

// timeline collects the spans for --trace.
type timeline struct {
	member *member.Member

	mu    sync.Mutex
	spans []control.Span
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
	span := control.Span{Name: t.name, Stream: stream, Start: began, End: ended, Bytes: max(t.op.Dst.Size, t.op.Src.Size)}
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
		l.member.Tell(control.TypeTrace, spans)
	}
}
