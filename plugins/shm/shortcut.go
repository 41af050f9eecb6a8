package shm

import (
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
)

// Shortcut implements backend.Shortcutter.
func (s *session) Shortcut(handle backend.Comm) backend.Shortcut {
	c := s.find(handle)
	if c == nil || c.mesh != nil {
		return nil
	}
	return &shortcut{*c.newCall()}
}

// shortcut has a call of its own, so it needs no pool.
type shortcut struct{ call }

func (s *shortcut) Announce(op *backend.Op, data []byte) bool {
	if len(data) > intranode.InlineLimit || s.peers.Failed() != nil {
		return false
	}
	if op.Kind == backend.Broadcast && op.Root != s.rank {
		data = nil
	}
	s.steps.Begin(op.Seq, evenSignature(op.Kind, op.Type, op.Reduction, op.Root, op.Count), op.Cancel)
	return s.steps.Announce(data)
}

func (s *shortcut) Collect(op *backend.Op, dst, src []byte) (err error) {
	switch op.Kind {
	case backend.AllReduce, backend.ReduceScatter:
		k, offset := reduce.Whole(op.Type, op.Reduction, len(s.seats)), 0
		if op.Kind == backend.ReduceScatter {
			offset = s.rank * len(dst)
		}
		err = s.steps.ReduceAnnounced(&k, dst, src, offset, op.Count)
	case backend.AllGather:
		s.op = op
		err = s.steps.ShareAnnounced(dst, src, s.layOut(s.shares, nil))
	default:
		err = s.steps.ShareAnnounced(dst, dst, s.onlyFrom(op.Root, len(dst)))
	}
	if err != nil {
		s.op = op
		return s.ended(s.explain(err))
	}
	return nil
}

func (s *shortcut) Send(peer int, seq uint64, t backend.Type, data []byte) bool {
	return s.peers.Failed() == nil && !s.peers.AnyLeft() && s.local.SendNote(s.seats[peer].index, seq, t, data)
}

func (s *shortcut) Receive(peer int, seq uint64, t backend.Type, data []byte) bool {
	return s.peers.Failed() == nil && s.local.ReceiveNote(s.seats[peer].index, seq, t, data)
}
