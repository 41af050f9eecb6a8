package output

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxHeld is the longest unfinished line that a source keeps back.
	maxHeld = 64 << 10
	// block is the smallest write that is taken for the flush of a stdio buffer.
	block = 4096
	// settle is how long a rank's unfinished line waits for its end before it is shown.
	settle = 5 * time.Millisecond
	// retry is how often a source asks again for a turn to show an unfinished line.
	retry = 50 * time.Millisecond
)

// source is one writer to a merger.
type source struct {
	merger *merger
	// tag, after the time if timestamp is set, starts each line.
	tag       string
	timestamp bool
	// buffered says that the writer may cut its lines anywhere, as stdio does on a pipe.
	buffered bool
	// alone, if set, says that nobody could tear those lines.
	alone *atomic.Bool
	// prompts says that a person waits for this source's unfinished lines.
	prompts bool
	// delay is how long an unfinished line waits before it is shown.
	delay time.Duration

	mu       sync.Mutex
	held     []byte
	lastSize int
	cut      bool // held is the tail of a buffer, and its end will come with the next
	armed    bool

	// The merger's lock guards the rest.
	openTag    string // starts the rest of a line that was broken, if the data has its own tags
	yields     bool   // others need not wait for the end of the present line
	broken     bool   // the present line has been broken
	everBroken bool
	afterCR    bool
}

// feed takes data, and blocks while its whole lines cannot be written.
func (s *source) feed(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A write that did not fit into the pipe ends in a short piece.
	s.cut = s.buffered && (s.alone == nil || !s.alone.Load()) &&
		(len(data) >= block || len(s.held) > 0 && s.lastSize >= maxHeld/2)
	s.lastSize = len(data)
	if end := wholeLines(data); end > 0 {
		s.merger.put(s, s.held, data[:end])
		s.held, data = s.held[:0], data[end:]
	}
	if len(s.held)+len(data) >= maxHeld {
		s.merger.put(s, s.held, data)
		s.held, data = s.held[:0], nil
	}
	s.held = append(s.held, data...)
	if len(s.held) == 0 {
		return
	}
	if s.delay == 0 {
		s.show()
	} else {
		s.arm(s.delay)
	}
}

// wholeLines returns the length of data up to its last newline.
func wholeLines(data []byte) int {
	if bytes.IndexByte(data, '\n') < 0 { // unlike the search from the end, this one is vectorised
		return 0
	}
	return bytes.LastIndexByte(data, '\n') + 1
}

func (s *source) arm(delay time.Duration) {
	if s.armed {
		return
	}
	s.armed = true
	time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.armed = false
		s.show()
	})
}

// show writes the unfinished line if that is likely to tear nothing.
func (s *source) show() {
	if len(s.held) == 0 || s.cut && !bytes.ContainsAny(s.held, "\r\x00") {
		return
	}
	if s.merger.offer(s, s.held) {
		s.held = s.held[:0]
	} else {
		s.arm(retry)
	}
}

// flush writes what is held, and gives up the stream.
func (s *source) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.merger
	if len(s.held) > 0 {
		m.put(s, s.held, nil)
		s.held = nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holder == s {
		if s.tagged() {
			m.endLine()
		}
		m.setHolder(nil)
	}
}

func (s *source) tagged() bool { return s.tag != "" || s.timestamp || s.openTag != "" }
