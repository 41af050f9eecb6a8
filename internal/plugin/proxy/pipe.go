package proxy

import "github.com/gorun-hpc/gorun/ipc"

// pipe carries messages of any size over a ring. The first byte of each record
// says whether more of the message follows.
type pipe struct {
	ring     *ipc.Ring
	received []byte
}

func newPipe(memory []byte) *pipe {
	ring, err := ipc.NewRing(memory)
	if err != nil {
		panic(err) // the sizes are constants of the layout
	}
	return &pipe{ring: ring}
}

// send blocks while the ring is full. It returns false, with the pipe unusable, if giveUp said so.
func (p *pipe) send(message []byte, patience ipc.Patience, giveUp func() bool) bool {
	for {
		size := min(len(message), p.ring.MaxRecord()-1)
		record := p.ring.Reserve(1 + size)
		if record == nil {
			p.ring.Writable().Wait(patience, 0, func() bool {
				record = p.ring.Reserve(1 + size)
				return record != nil || giveUp()
			})
			if record == nil {
				return false
			}
		}
		message = message[copy(record[1:], message):]
		record[0] = byte(min(len(message), 1))
		p.ring.Commit()
		if len(message) == 0 {
			return true
		}
	}
}

// ready reports whether take has something to do.
func (p *pipe) ready() bool { return !p.ring.Empty() }

// take returns the next message, valid until the next call, or nil if that is not yet whole.
func (p *pipe) take() ([]byte, error) {
	for {
		record, err := p.ring.Peek()
		if record == nil {
			return nil, err
		}
		if len(record) == 0 {
			return nil, ipc.ErrCorrupt
		}
		more := record[0] != 0
		message := append(p.received, record[1:]...)
		p.ring.Release()
		if p.received = message; !more {
			p.received = message[:0]
			return message, nil
		}
	}
}
