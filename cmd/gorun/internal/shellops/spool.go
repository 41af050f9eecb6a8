package shellops

import (
	"io"
	"os"
	"sync"
	"time"
)

// spoolDelay is how long an allgather waits for other ranks before it reads ahead.
const spoolDelay = time.Second

// spool is an input that can be read ahead into a temporary file. Without it, a
// producer that is itself collective, as in "gorun bcast | gorun allgather", would
// block on this rank's pipe and so never finish on the rank whose turn it is.
type spool struct {
	in   io.Reader
	once sync.Once

	mu      sync.Mutex
	changed *sync.Cond
	// The unread input is file[read:written], then held, then err or the rest of in.
	file          *os.File
	read, written int64
	held          []byte
	err           error
	filling       bool
}

func newSpool(in io.Reader) *spool {
	s := &spool{in: in}
	s.changed = sync.NewCond(&s.mu)
	return s
}

// waiting starts to read ahead, for good, unless done is called within spoolDelay.
// It does nothing on a nil spool.
func (s *spool) waiting() (done func()) {
	if s == nil {
		return func() {}
	}
	timer := time.AfterFunc(spoolDelay, func() { s.once.Do(s.fill) })
	return func() { timer.Stop() }
}

// fill copies until the input ends. Where the disk has no room, the rest waits in the pipe.
func (s *spool) fill() {
	if file, ok := s.in.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
			return // no producer waits
		}
	}
	file, err := os.CreateTemp("", "gorun-allgather-")
	if err != nil {
		return
	}
	_ = os.Remove(file.Name()) // it lasts as long as the descriptor
	s.mu.Lock()
	s.file, s.filling = file, s.err == nil
	more := s.filling
	s.mu.Unlock()

	for buffer := make([]byte, pieceSize); more; {
		n, readErr := s.in.Read(buffer)
		stored, _ := file.Write(buffer[:n])
		more = readErr == nil && stored == n
		s.mu.Lock()
		s.written, s.held, s.err, s.filling = s.written+int64(stored), buffer[stored:n], readErr, more
		s.mu.Unlock()
		s.changed.Signal()
	}
}

func (s *spool) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.filling && s.read == s.written {
		s.changed.Wait()
	}
	switch {
	case s.read < s.written:
		n, err = s.file.ReadAt(p[:min(int64(len(p)), s.written-s.read)], s.read)
		s.read += int64(n)
	case len(s.held) > 0:
		n = copy(p, s.held)
		s.held = s.held[n:]
	case s.err != nil:
		err = s.err
	default:
		n, s.err = s.in.Read(p)
		err = s.err
	}
	return n, err
}
