package toy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	ringSize = ipc.RingHeader + 256<<10
	// abortCheck is how long a transfer sleeps before it looks for an abort.
	abortCheck = 10 * time.Millisecond
)

// link is one direction between two ranks. The toy's fabric is a ring in shared memory.
type link struct {
	ring *ipc.Ring
	// last is reached when the transfers submitted so far are done.
	last mark
}

type comm struct {
	to, from []link // by peer
	release  func()
}

// Join implements backend.Session. A vendor library would pass its bootstrap ID round with host.Exchange.
func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	n := len(group.Members)
	name := fmt.Sprintf("toy/%d", group.ID)
	fabric, release, err := s.host.Segment(ctx, name, n*n*ringSize)
	if err != nil {
		return 0, err
	}
	// A segment lives only while somebody holds it, so nobody may send and leave before all have it.
	if _, err := s.host.Exchange(ctx, name, group.Members, nil); err != nil {
		release()
		return 0, err
	}
	open := func(from, to int) link {
		ring, _ := ipc.NewRing(fabric[(from*n+to)*ringSize:][:ringSize]) // fails only for a bad size
		return link{ring: ring, last: reached()}
	}
	c := &comm{release: release}
	for peer := range n {
		c.to, c.from = append(c.to, open(group.Rank, peer)), append(c.from, open(peer, group.Rank))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.comms[backend.Comm(group.ID)] = c
	return backend.Comm(group.ID), nil
}

// Leave implements backend.Session.
func (s *session) Leave(id backend.Comm) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.comms[id]; c != nil && s.ctx.Err() == nil { // after Abort, Close waits for the transfers first
		c.release()
		delete(s.comms, id)
	}
	return nil
}

// batch returns a function that runs the transfers together, each after those before it on its link.
func (s *session) batch(c *comm, transfers []backend.Transfer) (func(), error) {
	var steps []func()
	for _, t := range transfers {
		data, err := s.bytes(t.Buffer)
		if err != nil {
			return nil, err
		}
		l, move := &c.from[t.Peer], s.receive
		if t.Send {
			l, move = &c.to[t.Peer], s.send
		}
		before, after := l.last, make(mark)
		l.last = after
		steps = append(steps, func() {
			defer close(after)
			select {
			case <-before:
				move(l.ring, data)
			case <-s.ctx.Done():
			}
		})
	}
	return func() {
		var group sync.WaitGroup
		for _, step := range steps {
			group.Go(step)
		}
		group.Wait()
	}, nil
}

func (s *session) send(ring *ipc.Ring, data []byte) {
	for len(data) > 0 && s.ctx.Err() == nil {
		var record []byte
		if ring.Writable().Wait(ipc.Patience{}, abortCheck, func() bool {
			record = ring.Reserve(min(len(data), ring.MaxRecord()))
			return record != nil
		}) {
			data = data[copy(record, data):]
			ring.Commit()
		}
	}
}

func (s *session) receive(ring *ipc.Ring, data []byte) {
	for len(data) > 0 && s.ctx.Err() == nil {
		if !ring.Readable().Wait(ipc.Patience{}, abortCheck, func() bool { return !ring.Empty() }) {
			continue
		}
		record, err := ring.Peek()
		if err == nil && len(record) != min(len(data), ring.MaxRecord()) {
			err = errors.New("toy: a send and its receive differ in size")
		}
		if err != nil {
			s.abort(err) // Poll reports it
			return
		}
		data = data[copy(data, record):]
		ring.Release()
	}
}
