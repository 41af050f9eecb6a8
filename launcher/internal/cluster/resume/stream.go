// Package resume keeps a stream whole while the connections under it break and are made again.
//
// Each end keeps what it has written until the other has read it, and sends all of that again on a new connection.
// Every record says where in the stream its data belongs, so the reader drops what it already has.
// A stream has no time-out of its own: whoever uses it decides how long to wait.
package resume

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// window bounds the bytes that have been written at one end and not read at the other.
	window = 4 << 20
	// maxData is small enough for a record to enter a Unix socket whole or not at all.
	maxData = 16 << 10
	// ackEvery is how much may be read before a record goes out only to say so.
	ackEvery = 64 << 10
	// closeTimeout bounds the wait for the other end to take the last records.
	closeTimeout = time.Second
	// The pause between tries to mend a stream doubles from the first of these to the second.
	firstPause, longestPause = 10 * time.Millisecond, 2 * time.Second
)

// A record is one of these bytes. After markData come a header and the data.
const (
	markData = 'D'
	// Farewell ends the stream for good.
	Farewell = '#'
)

type header struct {
	// Offset is the data's place in the sender's stream, and Consumed how much of the opposite one it has read.
	Offset, Consumed uint64
	Size             uint32
}

// ErrGone says that the process at the other end has died.
var ErrGone = errors.New("its gorun has ended")

var errMalformed = errors.New("the other end does not speak gorun's protocol")

// Mend is called again and again while a stream is broken or quiet. broken is why the connection ended, or nil if
// it has not. Mend returns a new connection, or nil if there is none yet. An error ends a stream that is broken.
type Mend func(ctx context.Context, broken error) (io.ReadWriteCloser, error)

// Stream is one end of a resumable stream. Its methods may be called concurrently.
type Stream struct {
	// ended is cancelled, with the reason, once nothing more will arrive.
	ended   context.Context
	end     context.CancelCauseFunc
	mending sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	// conn is nil while the stream is broken.
	conn           io.ReadWriteCloser
	broken         error
	quiet, closing bool
	// unacked is what has been written, from the offset acked up to written.
	unacked        net.Buffers
	acked, written uint64
	// sent is the offset up to which some connection has taken the data.
	sent uint64
	// unread is what has come from the offset consumed on.
	unread   bytes.Buffer
	consumed uint64
}

// New starts a stream on conn. mend is nil at an end that only waits for [Stream.Attach].
func New(conn io.ReadWriteCloser, mend Mend) *Stream {
	s := &Stream{}
	s.changed.L = &s.mu
	s.ended, s.end = context.WithCancelCause(context.Background())
	s.Attach(conn)
	if mend != nil {
		s.mending.Go(func() { s.keepMended(mend) })
	}
	return s
}

// Attach moves the stream to conn, whose other end the caller has authenticated.
func (s *Stream) Attach(conn io.ReadWriteCloser) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended.Err() != nil {
		conn.Close()
		return
	}
	s.detach()
	s.conn, s.broken, s.quiet = conn, nil, false
	go s.send(conn)
	go s.receive(conn)
}

// AfterEnd calls f once the stream has ended.
func (s *Stream) AfterEnd(f func()) { context.AfterFunc(s.ended, f) }

// SetQuiet says whether the other end is overdue. The connection is kept until there is a new one.
func (s *Stream) SetQuiet(quiet bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quiet = quiet
	s.changed.Broadcast()
}

// Broken reports whether the stream is without a connection.
func (s *Stream) Broken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn == nil
}

// Read returns io.EOF if the other end has closed the stream.
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unread.Len() == 0 {
		if s.ended.Err() != nil {
			return 0, context.Cause(s.ended)
		}
		s.changed.Wait()
	}
	n, _ := s.unread.Read(p) // it is not empty
	s.consumed += uint64(n)
	s.changed.Broadcast()
	return n, nil
}

// Write is [Stream.Keep] for a copy of p.
func (s *Stream) Write(p []byte) (int, error) {
	if err := s.Keep(bytes.Clone(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Keep writes parts that never change again. So a coordinator can send the same memory to all its nodes.
//
// It waits while the window is full, and then until the connection, if there is one, has taken them: the caller may
// be about to suspend itself.
func (s *Stream) Keep(parts ...[]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		if s.closing || s.ended.Err() != nil {
			return net.ErrClosed
		}
		if s.written-s.acked < window {
			break
		}
	}
	for _, part := range parts {
		s.unacked, s.written = append(s.unacked, part), s.written+uint64(len(part))
	}
	s.changed.Broadcast()
	for end := s.written; s.conn != nil && max(s.sent, s.acked) < end; {
		s.changed.Wait()
	}
	return nil
}

// Close ends the stream at both ends, if the other can be reached.
func (s *Stream) Close() error {
	s.mu.Lock()
	s.closing = true
	s.changed.Broadcast()
	connected := s.conn != nil
	s.mu.Unlock()
	if connected {
		select {
		case <-s.ended.Done():
		case <-time.After(closeTimeout):
		}
	}
	s.mu.Lock()
	s.finish(net.ErrClosed)
	s.mu.Unlock()
	s.mending.Wait()
	return nil
}

// detach closes the connection. Like finish, it needs s.mu.
func (s *Stream) detach() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
	s.changed.Broadcast()
}

func (s *Stream) finish(reason error) {
	s.end(reason)
	s.detach()
}

// send writes records for as long as conn is the stream's. It leaves a failure to receive, which may have more to read.
func (s *Stream) send(conn io.ReadWriteCloser) {
	var record []byte
	var next, reported uint64
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.conn == conn {
		next = max(next, s.acked)
		switch size := min(s.written-next, s.acked+window-next, maxData); {
		case size > 0 || s.consumed-reported >= ackEvery:
			h := header{Offset: next, Consumed: s.consumed, Size: uint32(size)}
			record, _ = binary.Append(append(record[:0], markData), binary.LittleEndian, h) // h has a fixed size
			record = s.appendUnacked(record, next, next+size)
			next, reported = next+size, s.consumed
		case s.closing:
			record = append(record[:0], Farewell)
		default:
			record = nil // a stream at rest keeps no buffer, since a coordinator has one for each node
			s.changed.Wait()
			continue
		}
		s.mu.Unlock()
		_, err := conn.Write(record)
		s.mu.Lock()
		if err != nil || record[0] == Farewell {
			return
		}
		s.sent = max(s.sent, next)
		s.changed.Broadcast()
	}
}

// appendUnacked appends the data between two offsets. It looks from the end, where they usually are.
func (s *Stream) appendUnacked(record []byte, from, to uint64) []byte {
	index, offset := len(s.unacked), s.written
	for offset > from {
		index--
		offset -= uint64(len(s.unacked[index]))
	}
	for ; offset < to; index++ {
		part := s.unacked[index]
		record = append(record, part[max(from, offset)-offset:min(to-offset, uint64(len(part)))]...)
		offset += uint64(len(part))
	}
	return record
}

// errFarewell tells the end of the stream from that of a connection.
var errFarewell = errors.New("farewell")

func (s *Stream) receive(conn io.ReadWriteCloser) {
	reader := bufio.NewReader(conn)
	var buffer []byte // it grows with the records, since a coordinator has one for each node
	var err error
	for err == nil {
		err = s.receiveRecord(reader, &buffer)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, errMalformed):
		s.finish(err)
	case errors.Is(err, errFarewell), s.conn == conn && s.closing:
		s.finish(io.EOF)
	case s.conn == conn:
		s.broken = err
		s.detach()
	}
}

func (s *Stream) receiveRecord(reader *bufio.Reader, buffer *[]byte) error {
	switch mark, err := reader.ReadByte(); {
	case err != nil:
		return err
	case mark == Farewell:
		return errFarewell
	case mark != markData:
		return errMalformed
	}
	var h header
	if err := binary.Read(reader, binary.LittleEndian, &h); err != nil {
		return err
	}
	if h.Size > maxData {
		return errMalformed
	}
	*buffer = slices.Grow(*buffer, int(h.Size))
	data := (*buffer)[:h.Size]
	if _, err := io.ReadFull(reader, data); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	received := s.consumed + uint64(s.unread.Len())
	if h.Offset > received || h.Offset+uint64(h.Size) > s.consumed+window || h.Consumed > s.written {
		return errMalformed
	}
	s.unread.Write(data[min(received-h.Offset, uint64(h.Size)):])
	if h.Consumed > s.acked {
		_, _ = io.CopyN(io.Discard, &s.unacked, int64(h.Consumed-s.acked)) // it holds that much
		s.acked = h.Consumed
	}
	s.changed.Broadcast()
	return nil
}

func (s *Stream) keepMended(mend Mend) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		s.mu.Lock()
		for s.conn != nil && !s.quiet {
			pause = firstPause
			s.changed.Wait()
		}
		broken := s.broken
		s.mu.Unlock()
		if s.ended.Err() != nil {
			return
		}
		conn, err := mend(s.ended, broken)
		if conn != nil {
			s.Attach(conn)
		}
		s.mu.Lock()
		if err != nil && broken != nil && s.conn == nil {
			s.finish(err)
		}
		s.mu.Unlock()
		select {
		case <-s.ended.Done():
		case <-time.After(pause):
		}
	}
}
