package output

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
)

// maxEarly is the most that is kept of one stream. A process that prints more waits.
const maxEarly = 16 << 20

// Held is the output of a process that may become a rank of a later attempt. Nobody sees it until then.
type Held struct {
	// Stdout and Stderr are the process's ends, and may be one file.
	Stdout, Stderr *os.File
	shape          []bool

	mu      sync.Mutex
	streams []*pipe
}

// shape has an entry for each of a rank's streams, which says whether it should be a terminal.
func (c *Collector) shape(launch *jobplan.Launch) []bool {
	terminal := c.settings.Display.Terminal
	if c.joins(launch) {
		return []bool{launch.Stdout.Console && terminal[Stdout]}
	}
	return []bool{launch.Stdout.Console && terminal[Stdout], launch.Stderr.Console && terminal[c.errChannel()]}
}

// Hold makes streams of the kinds that [Collector.Add] would.
func (c *Collector) Hold(launch *jobplan.Launch) (*Held, error) {
	h := &Held{shape: c.shape(launch)}
	for i, wantTerminal := range h.shape {
		ours, theirs, terminal, err := openPair(wantTerminal, c.settings.Display)
		if err != nil {
			h.Release()
			h.Close()
			return nil, err
		}
		h.streams, h.Stderr = append(h.streams, &pipe{fd: ours, terminal: terminal}), theirs
		if i == 0 {
			h.Stdout = theirs
		}
	}
	return h, nil
}

// Fits reports whether [Collector.Adopt] can take h for that launch.
func (c *Collector) Fits(launch *jobplan.Launch, h *Held) bool {
	return slices.Equal(c.shape(launch), h.shape)
}

// Adopt is [Collector.Add] for a process that has its streams already. What they hold is passed on first.
func (c *Collector) Adopt(launch *jobplan.Launch, reads bool, h *Held) (*Rank, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return c.add(launch, reads, func(bool) (*pipe, *os.File, error) {
		stream := h.streams[0]
		h.streams = h.streams[1:]
		if stream.terminal {
			_ = setSize(stream.fd, c.settings.Display) // a stale size does no harm
		}
		return stream, nil, nil
	})
}

// Release closes the process's ends, once it has its copies.
func (h *Held) Release() { (&Rank{Stdout: h.Stdout, Stderr: h.Stderr}).Release() }

// Drain moves what has been printed into memory, and does not block.
func (h *Held) Drain() {
	h.mu.Lock()
	defer h.mu.Unlock()
	buffer := buffers.Get().(*[readSize]byte)
	defer buffers.Put(buffer)
	for _, stream := range h.streams {
		for len(stream.early) < maxEarly {
			n, _ := unix.Read(stream.fd, buffer[:]) // the collector will meet any error again
			if n <= 0 {
				break
			}
			stream.early = append(stream.early, buffer[:n]...)
		}
	}
}

// Close drops the streams that no collector has adopted.
func (h *Held) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, stream := range h.streams {
		_ = unix.Close(stream.fd) // only read from
	}
	h.streams = nil
}

// passEarly passes on what was read before the pipe had its sinks.
func (pipe *pipe) passEarly() {
	for chunk := range slices.Chunk(pipe.early, readSize) {
		_, _ = pipe.sinks.Write(chunk) // never fails
	}
	pipe.carried, pipe.early = len(pipe.early), nil
}
