package tcp

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// A message travels as one or more frames, so that others can pass between them.
// A frame's header holds, little-endian:
//
//	0  class     1  type     4  the frame's length     8  sequence number     16  the message's size
const (
	// The padding keeps a body aligned in the kernel's buffers. Some processors copy at half the speed otherwise.
	headerSize = 32
	maxFrame   = 1 << 20
	// readAhead lets one system call read a header and a small body.
	readAhead = 4096
)

type class uint8

const (
	// collective messages with one sequence number meet their receives in order.
	collective class = iota + 1
	transfer
	// permit tells the sender of a large transfer that it is being received.
	permit
)

type key struct {
	class class
	seq   uint64
}

type header struct {
	key
	typ          backend.Type
	length, size int
}

func (h *header) encode(to *[headerSize]byte) {
	to[0], to[1] = byte(h.class), byte(h.typ)
	binary.LittleEndian.PutUint32(to[4:], uint32(h.length))
	binary.LittleEndian.PutUint64(to[8:], h.seq)
	binary.LittleEndian.PutUint64(to[16:], uint64(h.size))
}

var errMalformed = errors.New("it carried a malformed frame")

func decode(from []byte) (header, error) {
	h := header{
		key: key{class(from[0]), binary.LittleEndian.Uint64(from[8:])}, typ: backend.Type(from[1]),
		length: int(binary.LittleEndian.Uint32(from[4:])), size: int(binary.LittleEndian.Uint64(from[16:])),
	}
	if h.class < collective || h.class > permit || h.length > maxFrame || h.length > h.size {
		return header{}, errMalformed
	}
	return h, nil
}

// message is a send or a receive. Once started, its link's lock guards it until done.
type message struct {
	key
	send bool
	peer int
	typ  backend.Type
	data []byte
	// permit, if not nil, must be done before more than earlyLimit bytes are sent.
	permit  *message
	started bool
	moved   int
	// misfit is the header of a message of another type or size. Its data was dropped.
	misfit header
	done   atomic.Bool
}

// outbound is the sending end of a link.
type outbound struct {
	socket
	dialled bool
	// current owns the frame that is partly written. head and body are what remains of that.
	current    *message
	head, body []byte
	headSpace  [headerSize]byte
	vectors    [2]unix.Iovec
}

// write makes one system call towards sending m, of which limit bytes may go now.
// If another message's frame is unfinished it works on that, and says so.
func (o *outbound) write(m *message, limit int) (moved, forOther bool) {
	if o.current == nil {
		if m.started && m.moved >= limit {
			return false, false
		}
		h := header{key: m.key, typ: m.typ, length: min(limit-m.moved, maxFrame), size: len(m.data)}
		h.encode(&o.headSpace)
		o.current, o.head, o.body = m, o.headSpace[:], m.data[m.moved:][:h.length]
		m.started, m.moved = true, m.moved+h.length
	}
	for i, part := range [][]byte{o.head, o.body} {
		o.vectors[i].Base = unsafe.SliceData(part)
		o.vectors[i].SetLen(len(part))
	}
	request := unix.Msghdr{Iov: &o.vectors[0]}
	request.SetIovlen(len(o.vectors))
	// The socket never blocks, so the scheduler need not hear of the call.
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(o.fd), uintptr(unsafe.Pointer(&request)),
		unix.MSG_NOSIGNAL)
	clear(o.vectors[:])
	if errno != 0 {
		o.check(errno)
		return false, false
	}
	inHead := min(int(n), len(o.head))
	o.head, o.body = o.head[inHead:], o.body[int(n)-inHead:]
	owner := o.current
	if len(o.head)+len(o.body) == 0 {
		o.current, o.body = nil, nil
		owner.done.Store(owner.moved == len(owner.data))
	}
	return true, owner != m
}

func (s *socket) check(errno unix.Errno) {
	if errno != unix.EAGAIN && errno != unix.EINTR {
		s.err = errno
	}
}

// frame is one that came before its receive.
type frame struct {
	header
	data []byte
}

// inbound is the receiving end of a link. It is read only while somebody waits for it.
type inbound struct {
	socket
	waiting []*message
	early   map[key][]frame
	reads   uint

	space, unread []byte
	// While inFrame, rest is where the remaining bytes of current go: into its receive, or else current.data.
	inFrame bool
	current frame
	rest    []byte
}

// expect starts a receive.
func (in *inbound) expect(m *message) {
	m.started = true
	in.waiting = append(in.waiting, m)
	frames := in.early[m.key]
	if len(frames) == 0 {
		return
	}
	for ; len(frames) > 0 && !m.done.Load(); frames = frames[1:] {
		in.deliver(m, &frames[0])
	}
	in.early[m.key] = frames
	if len(frames) == 0 {
		delete(in.early, m.key)
	}
}

func (in *inbound) find(k key) *message {
	for _, m := range in.waiting {
		if m.key == k {
			return m
		}
	}
	return nil
}

func (m *message) fits(h *header) bool {
	return h.typ == m.typ && h.size == len(m.data) && h.length <= len(m.data)-m.moved
}

// deliver gives m a frame, whose data is nil if it is already in place.
func (in *inbound) deliver(m *message, f *frame) {
	if m.fits(&f.header) {
		copy(m.data[m.moved:], f.data)
		if m.moved += f.length; m.moved < len(m.data) {
			return
		}
	} else {
		m.misfit = f.header
	}
	i := slices.Index(in.waiting, m)
	in.waiting = slices.Delete(in.waiting, i, i+1)
	m.done.Store(true)
}

// read makes at most one system call, and delivers what it can. It also says
// whether it completed a message other than m.
func (in *inbound) read(m *message) (moved, forOther bool) {
	if moved, forOther = in.parse(m); moved || in.err != nil {
		return moved, forOther
	}
	into := in.rest
	direct := len(into) >= readAhead
	if !direct {
		in.unread = in.space[:copy(in.space, in.unread)]
		into = in.space[len(in.unread):]
	}
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(in.fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
	switch {
	case errno != 0:
		in.check(errno)
		return false, false
	case n == 0:
		in.err = io.EOF
		return false, false
	case direct:
		in.rest = in.rest[n:]
	default:
		in.unread = in.space[:len(in.unread)+int(n)]
	}
	in.paceAcknowledgements()
	_, forOther = in.parse(m)
	return true, forOther
}

// paceAcknowledgements follows each read. No data goes back on a link, so the kernel would answer every read with a
// packet of its own. Here it does so for every fourth, which the smallest congestion window allows.
func (in *inbound) paceAcknowledgements() {
	if in.reads++; in.reads%4 == 0 { // a failure only costs time
		_ = unix.SetsockoptInt(in.fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1)
		_ = unix.SetsockoptInt(in.fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
	}
}

// parse uses up the bytes that were read ahead, as long as a receive is waiting.
func (in *inbound) parse(m *message) (moved, forOther bool) {
	for len(in.waiting) > 0 {
		if !in.inFrame {
			if len(in.unread) < headerSize || !in.startFrame() {
				break
			}
			moved = true
		}
		n := copy(in.rest, in.unread)
		in.rest, in.unread, moved = in.rest[n:], in.unread[n:], moved || n > 0
		if len(in.rest) > 0 {
			break
		}
		if receiver := in.endFrame(); receiver != nil && receiver != m {
			forOther = true
		}
		moved = true
	}
	return moved, forOther
}

func (in *inbound) startFrame() bool {
	h, err := decode(in.unread)
	if err != nil {
		in.err = err
		return false
	}
	in.inFrame, in.current, in.unread = true, frame{header: h}, in.unread[headerSize:]
	if m := in.find(h.key); m != nil && m.fits(&h) {
		in.rest = m.data[m.moved:][:h.length]
	} else {
		in.current.data = make([]byte, h.length)
		in.rest = in.current.data
	}
	return true
}

// endFrame returns the receive that got the frame, or nil if it has to wait for one.
func (in *inbound) endFrame() *message {
	m := in.find(in.current.key)
	if m != nil {
		in.deliver(m, &in.current)
	} else {
		if in.early == nil {
			in.early = map[key][]frame{}
		}
		in.early[in.current.key] = append(in.early[in.current.key], in.current)
	}
	in.inFrame, in.current, in.rest = false, frame{}, nil
	return m
}
