package proxy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// drainTimeout is how long Close lets queued operations be submitted before it aborts them.
	drainTimeout      = time.Second
	heartbeatInterval = 20 * time.Millisecond
)

// Server is the plugin's side of a channel. It and the channel last as long as the process.
type Server struct {
	session     backend.Session
	synchronous bool
	channel     *channel
	heap        *ipc.Heap
	patience    ipc.Patience

	// open is read-locked around every use of the session.
	open     sync.RWMutex
	closed   bool
	closing  atomic.Bool
	drained  chan struct{}
	close    func() error
	failOnce sync.Once

	// submitMu keeps a call's Submit apart from the queue's.
	submitMu sync.Mutex
	events   tracker
	epochs   [maxCallRings]epoch
}

// Serve maps the rank's channel, opens a session of b and serves it in the background.
func Serve(ctx context.Context, m *rankconn.Member, b backend.Backend, config backend.Config,
	segment agentapi.Segment) (*Server, error) {
	memory, _, err := m.Segment(ctx, segment.Name, segment.Size)
	if err != nil {
		return nil, err
	}
	if version := (*atomic.Uint32)(unsafe.Pointer(&memory[0])).Load(); version != Version {
		return nil, fmt.Errorf("the program uses channel layout %d, and this plugin knows %d: "+
			"build the plugin against a gorun as new as the program's", version, Version)
	}
	c, err := channelIn(memory)
	if err != nil {
		return nil, err
	}
	config.Host = m
	session, err := b.Open(ctx, rankconn.Configure(b.Describe(), config))
	if err != nil {
		return nil, err
	}
	return newServer(m, c, session, b.Describe().Synchronous), nil
}

func newServer(m *rankconn.Member, c *channel, session backend.Session, synchronous bool) *Server {
	s := &Server{session: session, synchronous: synchronous, channel: c, heap: m.Heap,
		patience: patience(m), drained: make(chan struct{})}
	s.close = sync.OnceValue(s.closeSession)
	s.events.session, s.events.channel = session, c
	go s.serveCallRing(0)
	go func() {
		c.aborted.bell.Wait(ipc.Patience{}, 0, c.aborted.written)
		s.fail(c.aborted.read())
	}()
	if synchronous {
		close(s.drained)
	} else {
		s.open.RLock() // serveQueue's
		go s.serveQueue()
	}
	return s
}

// fail tells the rank, and aborts the session.
func (s *Server) fail(cause error) {
	s.failOnce.Do(func() {
		if errors.Is(cause, backend.ErrRefused) || errors.Is(cause, backend.ErrCapturing) {
			// Later operations are queued already, so the session cannot go on as these promise.
			cause = errors.New(cause.Error())
		}
		s.channel.failed.write(cause)
		s.channel.wakeRank()
		s.abort(cause)
	})
}

func (s *Server) abort(cause error) {
	// Only a Close in progress holds the write lock, and that aborts by itself.
	if s.open.TryRLock() {
		defer s.open.RUnlock()
		if !s.closed {
			s.session.Abort(cause)
		}
	}
}

// Abandon aborts and closes the session, unless the rank has closed it.
func (s *Server) Abandon() error {
	s.fail(errors.New("the rank has left"))
	return s.close()
}

func (s *Server) closeSession() error {
	s.channel.heartbeat.Add(1)
	stopBeating := every(heartbeatInterval, func() { s.channel.heartbeat.Add(1) })
	defer stopBeating()
	if s.channel.failed.written() { // fail may not have come that far yet
		s.session.Abort(s.channel.failed.read())
	}
	s.closing.Store(true)
	newPipe(s.channel.queue[:]).ring.Readable().Ring()
	select {
	case <-s.drained:
	case <-time.After(drainTimeout):
	}
	if !s.open.TryLock() {
		s.session.Abort(errClosed)
		s.open.Lock()
	}
	s.closed = true
	s.open.Unlock()
	return s.session.Close()
}

// epoch holds the context of a call ring's calls.
type epoch struct {
	mu     sync.Mutex
	number uint64
	ctx    context.Context
	cancel context.CancelFunc
}

// get serves both a call and its cancellation, which may come first.
func (e *epoch) get(number uint64) (context.Context, context.CancelFunc) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx == nil || number > e.number {
		e.number = number
		e.ctx, e.cancel = context.WithCancel(context.Background())
	}
	return e.ctx, e.cancel
}

// serveCallRing starts the next call ring's goroutine at its first call, since the rank takes new call rings in order.
func (s *Server) serveCallRing(index int) {
	calls, replies := newPipe(s.channel.callRings[index].calls[:]), newPipe(s.channel.callRings[index].replies[:])
	var ops opReader
	var reply, results writer
	for patience, first := (ipc.Patience{}), true; ; patience = s.patience {
		calls.ring.Readable().Wait(patience, 0, calls.ready)
		if first && index+1 < maxCallRings {
			first = false
			go s.serveCallRing(index + 1)
		}
		message, err := calls.take()
		if err != nil {
			s.fail(err)
			return
		}
		if message != nil {
			reply, results = reply[:0], results[:0]
			reply.error(s.answer(index, &reader{data: message}, &results, &ops))
			reply = append(reply, results...)
			replies.send(reply, s.patience, s.channel.failed.written)
		}
	}
}

func (s *Server) answer(index int, r *reader, results *writer, ops *opReader) error {
	v := verb(r.uint())
	ctx, _ := s.epochs[index].get(r.uint())
	switch v {
	case verbClose:
		return s.close()
	case verbCancel:
		_, cancel := s.epochs[r.uint()%maxCallRings].get(r.uint())
		cancel()
		return nil
	}
	s.open.RLock()
	defer s.open.RUnlock()
	if s.closed {
		return errClosed
	}
	switch v {
	case verbAlloc:
		addr, err := s.session.Alloc(r.int())
		results.uint(addr)
		return err
	case verbFree:
		return s.session.Free(r.uint())
	case verbNewStream:
		stream, err := s.session.NewStream(backend.StreamConfig{Default: r.bool(), HighPriority: r.bool()})
		results.uint(uint64(stream))
		return err
	case verbNewEvent:
		event, err := s.session.NewEvent()
		results.uint(uint64(event))
		return err
	case verbJoin:
		comm, err := s.session.Join(ctx, backend.Group{ID: r.uint(), Rank: r.int(), Members: r.ints(nil)})
		results.uint(uint64(comm))
		return err
	case verbLeave:
		return s.session.Leave(backend.Comm(r.uint()))
	case verbSubmit:
		op := ops.read(r)
		if s.synchronous {
			op.Cancel = ctx.Done()
		}
		err := s.submit(op)
		results.buffer(&op.Dst)
		results.uint(op.Value)
		results.bytes(op.Handle)
		return err
	}
	return fmt.Errorf("%w: this plugin does not know call %d: build it against a newer gorun", backend.ErrRefused, v)
}

// submit finds the operation's host memory in this process, and submits it.
func (s *Server) submit(op *backend.Op) (err error) {
	for b := range buffers(op) {
		switch {
		case b.Space == gateMemory:
			*b = s.channel.gateWord(b.Addr)
		case b.Space == backend.SharedMemory && b.Size > 0:
			if b.Host, err = s.heap.Bytes(b.Addr, b.Size); err != nil {
				return err
			}
		}
	}
	if !s.synchronous {
		s.submitMu.Lock()
		defer s.submitMu.Unlock()
	}
	return s.session.Submit(op)
}
