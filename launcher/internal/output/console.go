package output

import (
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Channel is one of gorun's own output streams.
type Channel int

// The channels.
const (
	Stdout Channel = iota
	Stderr
	channels
)

// Display tells agents what the console is like.
type Display struct {
	// Terminal says which channels are terminals, of the size that Rows and Columns give.
	Terminal      [channels]bool
	Rows, Columns uint16
	// Joined says that both channels are one file. All then travels on Stdout, which keeps its order.
	Joined bool
}

// Chunk is a piece of one node's merged output.
type Chunk struct {
	Channel Channel
	Data    []byte
	// OpenTag is the tag of the line that Data leaves unfinished, if any.
	OpenTag string
	// Release, if not nil, is called once Data is no longer needed.
	Release func()
}

// Console owns gorun's stdout and stderr. None of its methods blocks.
type Console struct {
	joined   bool
	terminal [channels]bool
	mergers  [channels]*merger
	messages *queue.Queue[[]byte]
	failed   chan error

	mu    sync.Mutex
	feeds []*Feed
}

// NewConsole takes over descriptors 1 and 2.
func NewConsole() *Console {
	c := &Console{failed: make(chan error, channels)}
	var stats [channels]unix.Stat_t
	for channel := range channels {
		fd := int(channel) + 1
		_ = unix.Fstat(fd, &stats[channel]) // Go has opened /dev/null in place of a closed one
		_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		c.terminal[channel] = err == nil
		c.mergers[channel] = &merger{terminal: err == nil, write: c.writer(channel)}
	}
	c.joined = stats[Stdout].Dev == stats[Stderr].Dev && stats[Stdout].Ino == stats[Stderr].Ino
	if c.joined {
		c.mergers[Stderr] = c.mergers[Stdout]
	}
	c.messages = queue.New(c.mergers[Stderr].interject)
	return c
}

// writer returns a channel's write function, which drops all after its first failure.
func (c *Console) writer(channel Channel) func([]byte, string) {
	name, broken, carried := [...]string{"stdout", "stderr"}[channel], false, 0
	return func(data []byte, _ string) {
		if broken {
			return
		}
		if carried < busyAfter && carried+len(data) >= busyAfter {
			process.EnlargePipe(int(channel)+1, largePipe)
		}
		carried += len(data)
		err := writeAll(int(channel)+1, data)
		broken = err != nil
		switch {
		case errors.Is(err, unix.EPIPE):
			c.failed <- job.Errorf(job.ExitSignal+int(unix.SIGPIPE), "the reader of %s has gone (broken pipe)", name)
		case broken:
			c.failed <- job.Errorf(job.ExitInternal, "cannot write to %s: %w", name, err)
		}
	}
}

// writeAll copes with a descriptor that another process has made non-blocking.
func writeAll(fd int, data []byte) error {
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		switch {
		case err == nil:
			data = data[n:]
		case errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1) // the next write tells
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}

// Display describes the console as it is now.
func (c *Console) Display() Display {
	display := Display{Terminal: c.terminal, Joined: c.joined}
	if channel := slices.Index(c.terminal[:], true); channel >= 0 {
		if size, err := unix.IoctlGetWinsize(channel+1, unix.TIOCGWINSZ); err == nil {
			display.Rows, display.Columns = size.Row, size.Col
		}
	}
	return display
}

// Failed gives a [job.Error] when a channel can no longer be written.
func (c *Console) Failed() <-chan error { return c.failed }

// Write queues whole lines of gorun's own for stderr.
func (c *Console) Write(lines []byte) (int, error) {
	c.messages.Put(slices.Clone(lines))
	return len(lines), nil
}

// Flushed returns a channel that is closed once all that has been queued is written.
func (c *Console) Flushed() <-chan struct{} {
	c.mu.Lock()
	feeds := slices.Clone(c.feeds)
	c.mu.Unlock()
	done := make(chan struct{})
	go func() {
		for _, feed := range feeds {
			feed.End()
		}
		for _, feed := range feeds {
			for _, chunks := range feed.chunks {
				<-chunks.Idle()
			}
		}
		<-c.messages.Idle()
		close(done)
	}()
	return done
}

// Feed is one node's way to the console.
type Feed struct {
	chunks [channels]*queue.Queue[Chunk]
}

// NewFeed returns a feed that calls written with each count of bytes that it has passed on.
func (c *Console) NewFeed(written func(Channel, int)) *Feed {
	feed := &Feed{}
	for channel := range channels {
		s, unreported := &source{merger: c.mergers[channel]}, 0
		feed.chunks[channel] = queue.New(func(chunk Chunk) {
			if len(chunk.Data) == 0 {
				s.flush()
				return
			}
			s.feed(chunk.Data)
			if chunk.Release != nil {
				chunk.Release()
			}
			s.merger.mu.Lock()
			if len(chunk.OpenTag) > 0 || s.merger.holder != s {
				s.openTag = chunk.OpenTag
			}
			s.merger.mu.Unlock()
			unreported += len(chunk.Data)
			if unreported >= leastWindow {
				written(channel, unreported)
				unreported = 0
			}
		})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.feeds = append(c.feeds, feed)
	return feed
}

// Put queues a chunk. The sender's [Window] bounds the queue.
func (f *Feed) Put(chunk Chunk) {
	if chunk.Channel == Stdout || chunk.Channel == Stderr {
		f.chunks[chunk.Channel].Put(chunk)
	}
}

// End says that the node's last line will get no end, so that nobody waits for one.
func (f *Feed) End() {
	for channel := range channels {
		f.Put(Chunk{Channel: channel})
	}
}

// StdinUsable reports whether a rank may read descriptor 0. It may not if that
// is this process's terminal and the job runs in the background.
func StdinUsable() bool {
	group, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err != nil || int(int32(group)) == unix.Getpgrp()
}

// SaveTerminal returns a function that puts back the modes of gorun's terminal,
// which a rank that was killed at a prompt leaves changed. It does nothing in a
// pipeline, where a pager may own the modes.
func (c *Console) SaveTerminal() (restore func()) {
	modes, err := unix.IoctlGetTermios(0, unix.TCGETS)
	usable := err == nil && c.terminal[Stdout] && StdinUsable()
	return func() {
		if usable && StdinUsable() {
			_ = unix.IoctlSetTermios(0, unix.TCSETS, modes) // the terminal may have hung up
		}
	}
}
