package tasks

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// maxLine is Linux's limit on one argument.
	maxLine = 128 << 10
	// readAhead is how many lines wait for a slot.
	readAhead = 64
)

// source turns the input into tasks as fast as they are taken.
type source struct {
	ready chan *task
	done  chan struct{}
	// awaited says that take has found nothing.
	awaited atomic.Bool
	// drained is set by the take that finds the end. err, if that is an early one, may be read from then on.
	drained bool
	err     error
}

func newSource() *source {
	return &source{ready: make(chan *task, readAhead), done: make(chan struct{})}
}

// fill calls wake when a take that has found nothing is worth repeating. With wordsOnly, a shell reads the lines.
func (s *source) fill(input io.Reader, wordsOnly bool, wake func()) {
	s.err = s.read(input, wordsOnly, wake)
	close(s.ready)
	wake()
}

func (s *source) read(input io.Reader, wordsOnly bool, wake func()) error {
	const rest = "; it and the lines after it have not run"
	lines, number := textfile.Scan(input, maxLine), 1
	for ; lines.Scan(); number++ {
		line := lines.Text()
		switch {
		case strings.TrimSpace(line) == "":
			continue
		case strings.Contains(line, "\x00"):
			return job.Usagef("line %d of the input holds NUL bytes, as that of find -print0 does, or UTF-16 without "+
				"a byte order mark: give one item a line, in UTF-8"+rest, number)
		case wordsOnly && !plainWord().MatchString(line):
			return job.Usagef("line %d of the input (%.100q) would become code in the shell's script: "+
				"write \"$1\" for {} in the script, and put `sh {}` after it"+rest, number, line)
		}
		select {
		case s.ready <- &task{line: number, input: line}:
		case <-s.done:
			return nil
		}
		if s.awaited.Swap(false) {
			wake()
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return job.Usagef("line %d of the input is over the limit of %d KiB for an argument"+rest, number, maxLine>>10)
	case err != nil:
		return job.Errorf(job.ExitInternal, "cannot read line %d of the input: %w", number, err)
	}
	return nil
}

// take returns the next task, or nil if none is ready.
func (s *source) take() *task {
	s.awaited.Store(true)
	select {
	case t, open := <-s.ready:
		s.awaited.Store(false)
		s.drained = !open
		return t
	default:
		return nil
	}
}

func (s *source) stop() { close(s.done) }
