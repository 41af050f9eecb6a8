package proxy

import (
	"fmt"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// cancelInterval is how often a sleeping call looks at its cancel channel, which no futex can wait on.
const cancelInterval = 10 * time.Millisecond

// callRing is the rank's end of a call ring.
type callRing struct {
	index          int
	calls, replies *pipe
	message        writer
	reply          reader
	// epoch counts cancellations, so that one never meets a later call.
	epoch uint64
}

// callRings hands out the call ring that was used last, whose goroutine may still be awake.
type callRings struct {
	mu   sync.Mutex
	idle []*callRing
}

// begin takes a call ring and starts its message.
func (s *session) begin(v verb) (*callRing, error) {
	s.callRings.mu.Lock()
	defer s.callRings.mu.Unlock()
	var l *callRing
	if last := len(s.callRings.idle) - 1; last >= 0 {
		l, s.callRings.idle = s.callRings.idle[last], s.callRings.idle[:last]
	} else if index := int(s.channel.callRingsUsed.Load()); index < maxCallRings {
		s.channel.callRingsUsed.Add(1)
		memory := &s.channel.callRings[index]
		l = &callRing{index: index, calls: newPipe(memory.calls[:]), replies: newPipe(memory.replies[:])}
	} else {
		return nil, fmt.Errorf("%w: a plugin takes at most %d calls at once: use fewer streams, or --placement rank",
			backend.ErrRefused, maxCallRings)
	}
	l.message = l.message[:0]
	l.message.uint(uint64(v))
	l.message.uint(l.epoch)
	return l, nil
}

// call runs one method in the plugin. results may be nil. When cancel closes,
// the plugin is asked to return early.
func (s *session) call(v verb, cancel <-chan struct{}, arguments func(*writer), results func(*reader)) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.exit()
	l, err := s.begin(v)
	if err != nil {
		return err
	}
	arguments(&l.message)
	if !l.calls.send(l.message, s.patience, s.failed) {
		return s.err()
	}
	if l.reply.data, err = s.await(l, cancel); err != nil {
		return err // the call ring is still busy, and is never used again
	}
	if err = l.reply.error(); err == nil && results != nil {
		results(&l.reply)
	}
	s.callRings.mu.Lock()
	defer s.callRings.mu.Unlock()
	s.callRings.idle = append(s.callRings.idle, l)
	return err
}

// create is call for a method that returns a handle.
func (s *session) create(v verb, cancel <-chan struct{}, arguments func(*writer)) (handle uint64, err error) {
	err = s.call(v, cancel, arguments, func(r *reader) { handle = r.uint() })
	return handle, err
}

func (s *session) await(l *callRing, cancel <-chan struct{}) ([]byte, error) {
	for patience := s.patience; ; patience = (ipc.Patience{}) {
		var timeout time.Duration
		if cancel != nil {
			timeout = cancelInterval
		}
		l.replies.ring.Readable().Wait(patience, timeout, func() bool { return l.replies.ready() || s.failed() })
		if reply, err := l.replies.take(); reply != nil || err != nil {
			return reply, err
		}
		if err := s.err(); err != nil {
			return nil, err
		}
		select {
		case <-cancel:
			if err := s.call(verbCancel, nil, func(w *writer) { w.int(l.index); w.uint(l.epoch) }, nil); err != nil {
				s.Abort(err)
			}
			l.epoch++
			cancel = nil
		default:
		}
	}
}
