package ccl

import (
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// auditedCall goes to the world's audit log once its task has succeeded.
type auditedCall struct {
	audit.Call
	number, balance uint64
}

// numberForAudit gives the program's call its place on the vendor's channel. It runs when the backend has
// taken the call, in the order in which the library matches calls, under the lock of the channel's counters.
func (t *task) numberForAudit() {
	c, op := t.comm, &t.op
	if len(t.records) == 0 || len(t.audited) > 0 || t.engine == c.world.host || c.Size() == 1 {
		return
	}
	if op.Kind == backend.Batch {
		t.numberTransfersForAudit()
		return
	}
	if movesNothing(op) {
		return
	}
	ch := c.vendorChannel
	call := auditedCall{Call: audit.Call{Record: t.records[0], Channel: ch.group.ID, Members: c.Size()}}
	call.Seq, call.Stream, call.number = 0, 0, ch.calls.take(nil)
	if op.Kind == backend.AllToAllV {
		call.balance = audit.Balance(c.Rank(), op.SrcCounts, op.Counts)
	} else {
		call.Layout = audit.Layout(op.Counts)
	}
	t.audited = append(t.audited, call)
}

func (t *task) numberTransfersForAudit() {
	for _, s := range t.steps {
		if s.channel == nil {
			continue
		}
		for _, x := range s.op.Transfers {
			number, record := s.channel.calls.take(&x), oplog.Record{Comm: t.comm.group.ID, Kind: backend.Batch}
			t.comm.describeTransfer(&record, &x)
			call := audit.Call{Record: record, Channel: s.channel.group.ID, Members: 2, Layout: x.Seq - number}
			t.audited = append(t.audited, auditedCall{Call: call, number: number})
		}
	}
}

func (t *task) logForAudit() {
	for _, call := range t.audited {
		t.comm.world.audit.Add(call.Call, call.number, call.balance)
	}
}
