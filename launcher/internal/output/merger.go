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

// How long an unfinished line may keep others' lines waiting.
const (
	terminalHoldLimit = 500 * time.Millisecond
	fileHoldLimit     = 3 * time.Second
)

// merger joins sources into one stream in which lines stay whole.
//
// A source that shows an unfinished line, such as a prompt, holds the stream
// until it ends the line. Others' whole lines break in after a time limit,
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

// waitLeft returns how much longer s has to wait for its turn.
func (m *merger) waitLeft(s *source) time.Duration {
	switch {
	case m.holder == nil || m.holder == s || m.holder.yields:
		return 0
	case m.terminal:
		return terminalHoldLimit - time.Since(m.heldSince)
	}
	return fileHoldLimit - time.Since(m.heldSince)
}

// put waits for a turn, then writes head and tail as one.
func (m *merger) put(s *source, head, tail []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for wait := m.waitLeft(s); wait > 0; wait = m.waitLeft(s) {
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
		case m.waiters > 0 || m.waitLeft(s) > 0:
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
	m.midLine = len(unfinished) > 0
	if !m.midLine {
		s.yields, s.broken = false, false
		m.write(out, "")
		m.setHolder(nil)
		return
	}
	// A line of great length is not slow, so its time limit starts anew with each piece.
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
	m.holder, m.heldSince = s, time.Now()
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
