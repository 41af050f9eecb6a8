package output

import (
	"cmp"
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

// Console owns gorun's stdout and stderr. Only [Console.Whole] blocks.
type Console struct {
	files    [channels]*os.File
	joined   bool
	terminal [channels]bool
	mergers  [channels]*merger
	messages *queue.Queue[[]byte]
	failed   chan error
	folders  []*folder

	mu    sync.Mutex
	feeds []*Feed
}

// NewConsole writes to two files, which may be one. The caller closes them.
func NewConsole(stdout, stderr *os.File) *Console {
	c := &Console{files: [channels]*os.File{stdout, stderr}, failed: make(chan error, channels)}
	var stats [channels]os.FileInfo
	for channel := range channels {
		stats[channel], _ = c.files[channel].Stat() // a write reports a file that is closed
		_, err := unix.IoctlGetTermios(int(c.files[channel].Fd()), unix.TCGETS)
		c.terminal[channel] = err == nil
		c.mergers[channel] = &merger{terminal: err == nil, write: c.writer(channel)}
	}
	c.joined = os.SameFile(stats[Stdout], stats[Stderr])
	if c.joined {
		c.mergers[Stderr] = c.mergers[Stdout]
	}
	c.messages = queue.New(c.mergers[Stderr].interject)
	return c
}

// File returns the file of a channel.
func (c *Console) File(channel Channel) *os.File { return c.files[channel] }

// writer returns a channel's write function, which drops all after its first failure. It goes round
// os.File's Write, which would end the program with SIGPIPE.
func (c *Console) writer(channel Channel) func([]byte, string) {
	broken, carried := false, 0
	raw, _ := c.files[channel].SyscallConn() // fails only for nil
	return func(data []byte, _ string) {
		if broken {
			return
		}
		var writeErr error
		err := raw.Control(func(fd uintptr) {
			if carried < busyAfter && carried+len(data) >= busyAfter {
				process.EnlargePipe(int(fd), largePipe)
			}
			writeErr = writeAll(int(fd), data)
		})
		carried += len(data)
		if err = cmp.Or(err, writeErr); err != nil {
			broken = true
			c.failed <- explainWrite(channel, err)
		}
	}
}

func explainWrite(channel Channel, err error) error {
	name := [...]string{"stdout", "stderr"}[channel]
	if errors.Is(err, unix.EPIPE) {
		return job.Errorf(job.ExitSignal+int(unix.SIGPIPE), "the reader of %s has gone (broken pipe)", name)
	}
	return job.Errorf(job.ExitInternal, "cannot write to %s: %w", name, err)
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
		if size, err := unix.IoctlGetWinsize(int(c.files[channel].Fd()), unix.TIOCGWINSZ); err == nil {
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

// EndLine ends the line that a rank has left open on stderr, if any.
func (c *Console) EndLine() { c.messages.Put(nil) }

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
		for _, f := range c.folders {
			f.flush()
		}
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

// StdinUsable reports whether a rank may read stdin. It may not if that
// is this process's terminal and the job runs in the background.
func StdinUsable(stdin *os.File) bool {
	group, err := unix.IoctlGetUint32(int(stdin.Fd()), unix.TIOCGPGRP)
	return err != nil || int(group) == unix.Getpgrp()
}

// A window is how many bytes of one stream may be under way. Since senders keep
// to it, output never stands in the way of signals and heartbeats on the same link.
const (
	leastWindow = 256 << 10
	// allWindows is shared out among the nodes, so that a job on few moves more at a time.
	allWindows = 2 << 20
)

// Window is a sender's count of the bytes that have yet to be acknowledged.
type Window struct {
	mu      sync.Mutex
	changed sync.Cond
	used    int
	size    int
}

// Fit sizes the window for a job of that many nodes.
func (w *Window) Fit(nodes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size = allWindows / nodes
}

// Take waits until the window has room, then counts size bytes against it.
func (w *Window) Take(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.L = &w.mu
	for w.used >= max(w.size, leastWindow) {
		w.changed.Wait()
	}
	w.used += size
}

// Full reports whether Take would wait.
func (w *Window) Full() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.used >= max(w.size, leastWindow)
}

// Return acknowledges size bytes.
func (w *Window) Return(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.used -= size
	w.changed.Broadcast()
}
