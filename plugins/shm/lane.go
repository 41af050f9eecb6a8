package shm

import (
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/shortcut"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/node"
)

// Lane returns a new lane of an open communicator, which has room for one.
func (s *session) Lane(handle backend.Comm) shortcut.Lane {
	c := s.find(handle)
	if c == nil {
		return nil
	}
	return &lane{call: c.newLocalCall()}
}

// lane has a call of its own, so it needs no pool.
type lane struct{ call }

func (l *lane) Announce(op *backend.Op, data []byte) bool {
	if len(data) > node.InlineLimit || l.mesh != nil || l.peers.Failed() != nil {
		return false
	}
	if op.Kind == backend.Broadcast && op.Root != l.rank {
		data = nil
	}
	l.steps.Begin(op.Seq, evenSignature(op.Kind, op.Type, op.Reduction, op.Root, op.Count), op.Cancel)
	return l.steps.Announce(data)
}

func (l *lane) Collect(op *backend.Op, dst, src []byte) (err error) {
	switch op.Kind {
	case backend.AllReduce, backend.ReduceScatter:
		k, offset := reduce.Whole(op.Type, op.Reduction, len(l.seats)), 0
		if op.Kind == backend.ReduceScatter {
			offset = l.rank * len(dst)
		}
		err = l.steps.ReduceAnnounced(&k, dst, src, offset, op.Count)
	case backend.AllGather:
		l.op = op
		err = l.steps.ShareAnnounced(dst, src, l.layOut(l.shares, nil))
	default:
		err = l.steps.ShareAnnounced(dst, dst, l.onlyFrom(op.Root, len(dst)))
	}
	if err != nil {
		l.op = op
		return l.ended(l.explain(err))
	}
	return nil
}

func (l *lane) Send(peer int, seq uint64, t backend.Type, data []byte) bool {
	return l.isNeighbour(peer) && l.peers.Failed() == nil && !l.peers.AnyLeft() && l.local.SendNote(l.seats[peer].index, seq, t, data)
}

func (l *lane) Receive(peer int, seq uint64, t backend.Type, data []byte) bool {
	return l.isNeighbour(peer) && l.peers.Failed() == nil && l.local.ReceiveNote(l.seats[peer].index, seq, t, data)
}
