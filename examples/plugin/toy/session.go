package toy

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// A mark is a point in a stream. It is closed when the stream has come that far.
type mark chan struct{}

// session serves one rank. Streams and events are indexes into its lists.
type session struct {
	memory
	host backend.Host
	// ctx ends at Abort, and every wait ends with it.
	ctx     context.Context
	abort   context.CancelCauseFunc
	running sync.WaitGroup

	mu      sync.Mutex
	streams []mark // the end of each stream
	events  []mark // the latest Record of each event
	comms   map[backend.Comm]*comm
}

func reached() mark {
	m := make(mark)
	close(m)
	return m
}

// NewStream implements backend.Session.
func (s *session) NewStream(backend.StreamConfig) (backend.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, reached())
	return backend.Stream(len(s.streams) - 1), nil
}

// NewEvent implements backend.Session.
func (s *session) NewEvent() (backend.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, reached())
	return backend.Event(len(s.events) - 1), nil
}

// Poll implements backend.Session.
func (s *session) Poll(event backend.Event) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.events[event]:
		return true, context.Cause(s.ctx)
	default:
		return false, context.Cause(s.ctx)
	}
}

// Submit implements backend.Session. It takes what it needs from op before it returns.
func (s *session) Submit(op *backend.Op) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if op.CallerStream {
		return fmt.Errorf("%w: toy has no streams but its own: use numbered streams", backend.ErrRefused)
	}
	switch op.Kind {
	case backend.Record:
		s.events[op.Event] = s.streams[op.Stream]
	case backend.Wait:
		event := s.events[op.Event]
		s.enqueue(op.Stream, func() { <-event })
	case backend.Copy:
		dst, dstErr := s.bytes(op.Dst)
		src, srcErr := s.bytes(op.Src)
		if err := errors.Join(dstErr, srcErr); err != nil {
			return err
		}
		s.enqueue(op.Stream, func() { copy(dst, src) })
	case backend.Batch:
		run, err := s.batch(s.comms[op.Comm], op.Transfers)
		if err != nil {
			return err
		}
		s.enqueue(op.Stream, run)
	default:
		return fmt.Errorf("toy: %v is not among the capabilities", op.Kind)
	}
	return nil
}

// enqueue runs work after all that is in the stream. After Abort, streams drain without working.
func (s *session) enqueue(stream backend.Stream, work func()) {
	before, after := s.streams[stream], make(mark)
	s.streams[stream] = after
	s.running.Go(func() {
		defer close(after)
		<-before
		if s.ctx.Err() == nil {
			work()
		}
	})
}

// Abort implements backend.Session.
func (s *session) Abort(cause error) { s.abort(cause) }

// Close implements backend.Session.
func (s *session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abort(errors.New("toy: the session is closed"))
	s.running.Wait()
	for _, c := range s.comms {
		c.release()
	}
	clear(s.comms)
	return nil
}
