// Package output carries the ranks' output to gorun's own streams and to files.
//
// An agent's [Collector] reads the ranks' pipes and merges them, line by line,
// into one stream a channel. The [Console] merges the nodes' streams by the
// same rules. Every step blocks when the next is full, so a slow reader slows the ranks.
package output

import (
	"bytes"
	"sync"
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

	// How long an unfinished line may keep others' lines waiting.
	terminalPatience = 500 * time.Millisecond
	filePatience     = 3 * time.Second
)

// merger joins sources into one stream in which lines stay whole.
//
// A source that shows an unfinished line, such as a prompt, holds the stream
// until it ends the line. Others' whole lines break in when patience runs out,
// or at once if the line is a progress bar, which will be drawn again. A break
// adds a newline only on a terminal or to tagged lines, so binary output gains no bytes.
type merger struct {
	// write may block. openTag is the tag of the line that data leaves unfinished.
	write    func(data []byte, openTag string)
	terminal bool

	mu        sync.Mutex
	holder    *source
	heldSince time.Time
	released  chan struct{} // closed when the holder changes; nil if nobody waits
	waiters   int
	midLine   bool
	scratch   []byte
}

// source is one writer to a merger.
type source struct {
	merger *merger
	// tag, after the time if timestamp is set, starts each line.
	tag       string
	timestamp bool
	// buffered says that the writer may cut its lines anywhere, as stdio does on a pipe.
	buffered bool
	// prompts says that a person waits for this source's unfinished lines.
	prompts bool
	// delay is how long an unfinished line waits before it is shown.
	delay time.Duration

	mu       sync.Mutex
	held     []byte
	lastSize int
	cut      bool // held is the tail of a buffer, and its end will come with the next
	timer    *time.Timer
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
	s.cut = s.buffered && (len(data) >= block || len(s.held) > 0 && s.lastSize >= maxHeld/2)
	s.lastSize = len(data)
	if end := wholeLines(data); end > 0 {
		s.merger.put(s, s.held, data[:end])
		s.held, data = s.held[:0], data[end:]
	}
	if len(s.held)+len(data) >= maxHeld {
		s.merger.put(s, s.held, data)
		s.held, data = s.held[:0], nil
	}
	if s.held = append(s.held, data...); len(s.held) == 0 {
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
	if s.timer != nil {
		s.timer.Reset(delay)
		return
	}
	s.timer = time.AfterFunc(delay, func() {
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

// patienceLeft returns how much longer s has to wait for its turn.
func (m *merger) patienceLeft(s *source) time.Duration {
	switch {
	case m.holder == nil || m.holder == s || m.holder.yields:
		return 0
	case m.terminal:
		return terminalPatience - time.Since(m.heldSince)
	}
	return filePatience - time.Since(m.heldSince)
}

// put waits for a turn, then writes head and tail as one.
func (m *merger) put(s *source, head, tail []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for wait := m.patienceLeft(s); wait > 0; wait = m.patienceLeft(s) {
		if m.released == nil {
			m.released = make(chan struct{})
		}
		released := m.released
		m.waiters++
		m.mu.Unlock()
		select {
		case <-released:
		case <-time.After(wait):
		}
		m.mu.Lock()
		m.waiters--
	}
	m.emit(s, head, tail)
}

// offer writes an unfinished line if it is the source's turn.
func (m *merger) offer(s *source, part []byte) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.holder != s {
		urgent := s.prompts || bytes.IndexByte(part, '\r') >= 0
		switch {
		case m.waiters > 0 || m.patienceLeft(s) > 0:
			return false
		case !urgent && m.holder != nil && !m.holder.yields:
			return false
		case !urgent && s.everBroken && !m.terminal: // its next line would be torn too
			return false
		}
	}
	m.emit(s, part, nil)
	return true
}

// emit writes for s, breaking another's line if there is one.
func (m *merger) emit(s *source, head, tail []byte) {
	last := tail
	if len(last) == 0 {
		last = head
	}
	unfinished := last[wholeLines(last):]
	redraws := bytes.IndexByte(unfinished, '\r') >= 0

	out := m.scratch[:0]
	if other := m.holder; other != nil && other != s {
		switch {
		case m.terminal && redraws && other.yields: // progress bars share one line
			out = append(out, '\r')
		case m.terminal || other.tagged() || s.tagged():
			out = append(out, '\n')
		}
		other.everBroken = other.everBroken || !other.yields
		other.broken = true
	} else if other == nil && m.midLine && s.tagged() {
		out = append(out, '\n')
	}
	if s.broken {
		out = append(out, s.openTag...)
	}

	tag := s.tag
	if s.timestamp {
		tag = time.Now().Format("2006-01-02T15:04:05.000 ") + tag
	}
	switch {
	case tag != "":
		atStart := m.holder != s
		for _, part := range [][]byte{head, tail} {
			out, atStart = s.appendTagged(out, part, tag, atStart)
		}
		m.scratch = out
	case len(out)+len(head) == 0:
		out = tail
	default:
		out = append(append(out, head...), tail...)
		m.scratch = out
	}
	if m.midLine = len(unfinished) > 0; !m.midLine {
		s.yields, s.broken = false, false
		m.write(out, "")
		m.setHolder(nil)
		return
	}
	// A line of great length is not slow, so patience starts anew with each piece.
	long := len(head)+len(tail) >= maxHeld
	s.yields, s.broken = s.yields || s.broken || redraws, false
	m.write(out, tag)
	if m.holder != s || long || s.yields {
		m.setHolder(s)
	}
}

// appendTagged appends text with tag before each line. On a terminal, what
// follows a carriage return starts a line too.
func (s *source) appendTagged(out, text []byte, tag string, atStart bool) ([]byte, bool) {
	for len(text) > 0 {
		end := bytes.IndexByte(text, '\n') + 1
		if end == 0 {
			end = len(text)
		}
		if s.merger.terminal {
			if cr := bytes.IndexByte(text[:end], '\r'); cr >= 0 {
				end = cr + 1
			}
			atStart = atStart || s.afterCR && text[0] != '\n' && text[0] != '\r'
			s.afterCR = text[end-1] == '\r'
		}
		if atStart {
			out = append(out, tag...)
		}
		out = append(out, text[:end]...)
		atStart, text = text[end-1] == '\n', text[end:]
	}
	return out, atStart
}

func (m *merger) setHolder(s *source) {
	if m.holder = s; s != nil {
		m.heldSince = time.Now()
	}
	if m.released != nil {
		close(m.released)
		m.released = nil
	}
}

func (m *merger) endLine() {
	m.write([]byte{'\n'}, "")
	m.midLine = false
}

// interject writes whole lines of gorun's own at once, on a line of their own.
func (m *merger) interject(lines []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.midLine {
		m.endLine()
	}
	if m.holder != nil {
		m.holder.broken = true
		m.setHolder(nil)
	}
	m.write(lines, "")
}
