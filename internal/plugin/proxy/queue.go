package proxy

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// While events are pending, the plugin naps for a share of the time since
	// the last progress, so polling adds at most that share to an operation.
	napShare = 16
	minNap   = 20 * time.Microsecond
	maxNap   = time.Millisecond
	// sweepEvery is how many operations of a burst are submitted between polls.
	sweepEvery = 16
	// backupInterval is how often events are polled while Submit blocks.
	backupInterval = 10 * time.Millisecond
)

// serveQueue submits operations and polls events on one goroutine, which spares
// each operation a hand-over between threads.
func (s *Server) serveQueue() {
	defer close(s.drained)
	defer s.open.RUnlock()
	stopBackup := every(backupInterval, func() { s.sweep() })
	defer stopBackup()

	queue := newPipe(s.channel.queue[:])
	var ops opReader
	for submitted := 1; !s.channel.failed.written(); submitted++ {
		message, err := queue.take()
		switch {
		case message != nil:
			err = s.enqueue(&reader{data: message}, &ops)
			if submitted%sweepEvery == 0 {
				s.sweep()
			}
		case s.closing.Load() && !queue.ready():
			return
		case err == nil:
			s.idle(queue)
		}
		if err != nil {
			s.fail(err)
		}
	}
}

// every calls action at intervals, in the background. stop returns once the last call has.
func every(interval time.Duration, action func()) (stop func()) {
	stopping := make(chan struct{})
	go func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-stopping:
				return
			case <-ticks:
				action()
			}
		}
	}()
	return func() { stopping <- struct{}{} }
}

func (s *Server) enqueue(r *reader, ops *opReader) error {
	count, op := r.uint(), ops.read(r)
	kind, stream, slot := op.Kind, op.Stream, uint64(op.Event)%maxEvents
	op.Event = backend.Event(s.channel.events[slot].handle)
	if err := s.submit(op); err != nil {
		return fmt.Errorf("%v: %w", kind, err)
	}
	if kind == backend.Record {
		s.events.add(stream, record{slot, count})
	}
	return nil
}

// idle returns when the queue has work, an event has been reached, or the session is ending.
func (s *Server) idle(queue *pipe) {
	ready := func() bool { return queue.ready() || s.closing.Load() || s.channel.failed.written() }
	if s.patience.Try(func() bool { return ready() || s.sweep() }) {
		return
	}
	for start := time.Now(); ; {
		var nap time.Duration
		if s.events.pending.Load() > 0 {
			nap = min(max(time.Since(start)/napShare, minNap), maxNap)
		}
		if queue.ring.Readable().Wait(ipc.Patience{}, nap, ready) || s.sweep() {
			return
		}
	}
}

// sweep reports whether an event has been reached.
func (s *Server) sweep() bool {
	progress, err := s.events.sweep()
	if err != nil {
		s.fail(err)
	}
	return progress
}

// record is the count-th Record of the event in a slot.
type record struct{ slot, count uint64 }

// streamRecords holds a stream's unreached records from head on, in order.
type streamRecords struct {
	stream  backend.Stream
	records []record
	head    int
}

// tracker publishes events as they are reached. It polls only the oldest of each stream.
type tracker struct {
	session backend.Session
	channel *channel
	pending atomic.Int64

	mu      sync.Mutex
	streams []streamRecords
}

func (t *tracker) add(stream backend.Stream, r record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index := 0
	for index < len(t.streams) && t.streams[index].stream != stream {
		index++
	}
	if index == len(t.streams) {
		t.streams = append(t.streams, streamRecords{stream: stream})
	}
	t.streams[index].records = append(t.streams[index].records, r)
	t.pending.Add(1)
}

func (t *tracker) sweep() (progress bool, err error) {
	if t.pending.Load() == 0 || !t.mu.TryLock() {
		return false, nil
	}
	defer t.mu.Unlock()
	for i := range t.streams {
		s := &t.streams[i]
		for ; s.head < len(s.records); s.head++ {
			r := s.records[s.head]
			// Nobody can ask about a Record once the event has been recorded again.
			if slot := &t.channel.events[r.slot]; slot.recorded.Load() == r.count {
				reached, err := t.session.Poll(backend.Event(slot.handle))
				if err != nil {
					return progress, err
				}
				if !reached {
					break
				}
				slot.reached.Store(r.count)
				progress = true
			}
			t.pending.Add(-1)
		}
		if s.head > len(s.records)/2 {
			s.records, s.head = append(s.records[:0], s.records[s.head:]...), 0
		}
	}
	return progress, nil
}
