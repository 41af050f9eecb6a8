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

// lane is the rank's end of a lane.
type lane struct {
	index          int
	calls, replies *pipe
	message        writer
	reply          reader
	// epoch counts cancellations, so that one never meets a later call.
	epoch uint64
}

// lanes hands out the lane that was used last, whose goroutine may still be awake.
type lanes struct {
	mu   sync.Mutex
	idle []*lane
}

// begin takes a lane and starts its message.
func (s *session) begin(v verb) (*lane, error) {
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	var l *lane
	if last := len(s.lanes.idle) - 1; last >= 0 {
		l, s.lanes.idle = s.lanes.idle[last], s.lanes.idle[:last]
	} else if index := int(s.channel.lanesUsed.Load()); index < maxLanes {
		s.channel.lanesUsed.Add(1)
		memory := &s.channel.lanes[index]
		l = &lane{index: index, calls: newPipe(memory.calls[:]), replies: newPipe(memory.replies[:])}
	} else {
		return nil, fmt.Errorf("%w: a plugin takes at most %d calls at once: use fewer streams, or --placement rank", backend.ErrRefused, maxLanes)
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
		return err // the lane is still busy, and is never used again
	}
	if err = l.reply.error(); err == nil && results != nil {
		results(&l.reply)
	}
	s.lanes.mu.Lock()
	defer s.lanes.mu.Unlock()
	s.lanes.idle = append(s.lanes.idle, l)
	return err
}

// create is call for a method that returns a handle.
func (s *session) create(v verb, cancel <-chan struct{}, arguments func(*writer)) (handle uint64, err error) {
	err = s.call(v, cancel, arguments, func(r *reader) { handle = r.uint() })
	return handle, err
}

func (s *session) await(l *lane, cancel <-chan struct{}) ([]byte, error) {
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
