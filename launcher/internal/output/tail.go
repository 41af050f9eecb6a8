package output

import (
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// tailBytes is how much of a rank's stderr is kept: enough for an error that backtraces follow.
	tailBytes = 32 << 10
	// catchUpTimeout bounds the wait for a pipe whose data a slow reader of gorun's output holds up.
	catchUpTimeout = 200 * time.Millisecond
)

// tail keeps the end of a stream.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) feed(data []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	data = data[max(0, len(data)-tailBytes):]
	if size := len(t.data) + len(data); size > 2*tailBytes { // so that it is seldom moved
		t.data = slices.Delete(t.data, 0, size-tailBytes)
	}
	t.data = append(t.data, data...)
}

func (t *tail) flush() {}

// Tail returns the last lines of the rank's stderr that hold text. Of a progress bar, only its last state is kept.
func (r *Rank) Tail() []string {
	for began := time.Now(); r.unread() && time.Since(began) < catchUpTimeout; {
		time.Sleep(pace)
	}
	return r.tail.lines()
}

// TailOf is like [Rank.Tail] for all that a reader gives before its end or first error.
func TailOf(r io.Reader) []string {
	var t tail
	_, _ = io.Copy(fanOut{&t}, r)
	return t.lines()
}

func (t *tail) lines() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines []string
	for line := range strings.Lines(string(t.data[max(0, len(t.data)-tailBytes):])) {
		line = strings.TrimRight(line, " \t\r\n")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// unread reports whether the rank has written something that has yet to reach its tail.
func (r *Rank) unread() bool {
	r.poller.mu.Lock()
	defer r.poller.mu.Unlock()
	pipe := r.tailPipe
	if r.poller.pipes[int32(pipe.fd)] != pipe {
		return false
	}
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(pipe.fd), Events: unix.POLLIN}}, 0) // an interruption is a no
	return pipe.busy || ready > 0
}
