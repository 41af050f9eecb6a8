// Package proxy carries a backend.Session from a rank to its plugin process
// through shared memory: [Open] is the rank's side and [Serve] the plugin's.
//
// The two share one segment, the channel:
//
//   - The queue takes the operations of an asynchronous backend. Nothing is
//     replied: the plugin polls recorded events and publishes each in a word.
//   - A call ring, one ring each way, takes one call at a time and its reply. It has
//     a goroutine of its own in the plugin, so a call that blocks holds up no other.
//   - Two notes say why the session has failed. They bypass the rings, which
//     may be full or stuck.
//   - Gates order the program's own device streams with the plugin's.
package proxy

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
)

// Version is the one version of the plugin boundary. The agent checks it in go-plugin's handshake, and the
// plugin in the channel, since the program is built apart from both. It rises only with a change to channel,
// or with a change to a message other than a new field at its end.
const Version = 1

const (
	maxCallRings = 1024
	maxEvents    = 1 << 16
	maxGates     = 1024

	queueCapacity = 256 << 10
	callCapacity  = 4 << 10
	pageSize      = 4 << 10
	cacheLine     = 64
)

// channel is the segment's layout. Pages that are never touched cost nothing.
type channel struct {
	version       atomic.Uint32
	callRingsUsed atomic.Uint32
	// heartbeat grows while the plugin closes its session.
	heartbeat atomic.Uint32
	_         [pageSize - 12]byte
	// aborted is written by the rank. failed is written by the plugin, also in answer to aborted.
	aborted, failed note
	gates           [maxGates]gate
	events          [maxEvents]eventSlot
	queue           [ipc.RingHeader + queueCapacity]byte
	callRings       [maxCallRings]struct {
		calls, replies [ipc.RingHeader + callCapacity]byte
	}
}

const channelSize = int(unsafe.Sizeof(channel{}))

func channelIn(memory []byte) (*channel, error) {
	if len(memory) < channelSize {
		return nil, fmt.Errorf("the channel has %d bytes, not %d", len(memory), channelSize)
	}
	return (*channel)(unsafe.Pointer(&memory[0])), nil
}

// eventSlot counts an event's Records: those that the rank has issued, and the
// latest of them that the plugin has seen reached.
type eventSlot struct {
	handle            uint64
	recorded, reached atomic.Uint64
	_                 [cacheLine - 24]byte
}

// gate counts the hand-offs on one stream of the program: to the plugin, and back.
type gate struct {
	entered, left atomic.Uint32
	_             [cacheLine - 8]byte
}

// note holds one error, written once.
type note struct {
	size atomic.Uint32
	bell ipc.Doorbell
	data [4*pageSize - 8]byte
}

func (n *note) written() bool { return n.size.Load() != 0 }

func (n *note) write(cause error) {
	var w writer
	w.error(cause)
	n.size.Store(uint32(copy(n.data[:], w)))
	n.bell.Ring()
}

func (n *note) read() error {
	r := reader{data: n.data[:min(int(n.size.Load()), len(n.data))]}
	return r.error()
}

// wakeRank makes the rank's waiters look at the notes.
func (c *channel) wakeRank() {
	newPipe(c.queue[:]).ring.Writable().Ring()
	for i := range min(c.callRingsUsed.Load(), maxCallRings) {
		newPipe(c.callRings[i].calls[:]).ring.Writable().Ring()
		newPipe(c.callRings[i].replies[:]).ring.Readable().Ring()
	}
}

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
		p.received = message
		if !more {
			p.received = message[:0]
			return message, nil
		}
	}
}
