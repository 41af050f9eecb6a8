package output

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
)

// Settings configure a [Collector].
type Settings struct {
	Display Display
	// Timestamp and MergeStderr are those of [job.Output].
	Timestamp, MergeStderr bool
	// Alone says that the job has one rank, whose lines nobody can tear.
	Alone bool
	// Send passes a chunk on, or blocks. It must not keep the data.
	Send func(Chunk)
	// Fail is told when a log file cannot be written.
	Fail func(error)
}

// Collector reads the output of one attempt's ranks on a node.
type Collector struct {
	settings Settings
	console  [channels]*merger
	poller   *poller

	alone atomic.Bool

	mu    sync.Mutex
	logs  map[string]*merger
	files []*os.File
}

// NewCollector returns a collector without ranks.
func NewCollector(settings Settings) (*Collector, error) {
	c := &Collector{settings: settings, logs: map[string]*merger{}}
	c.alone.Store(settings.Alone)
	for channel := range channels {
		write := func(data []byte, tag string) { settings.Send(Chunk{Channel: channel, Data: data, OpenTag: tag}) }
		c.console[channel] = &merger{terminal: settings.Display.Terminal[channel], write: write}
	}
	var err error
	c.poller, err = newPoller()
	return c, err
}

// Share undoes [Settings.Alone], as the job has got more ranks.
func (c *Collector) Share() { c.alone.Store(false) }

// Rank is the output of one rank.
type Rank struct {
	// Stdout and Stderr are the rank's ends, and may be one file.
	Stdout, Stderr *os.File
	Recent         Recent
	tail           tail
	// tailPipe is what poller feeds tail from.
	tailPipe *pipe
	poller   *poller
}

// Release closes the rank's ends, once the rank has its copies.
func (r *Rank) Release() {
	_ = r.Stdout.Close() // never written through
	if r.Stderr != r.Stdout {
		_ = r.Stderr.Close()
	}
}

// Add makes a rank's pipes. reads says that the rank has gorun's input. Add may be called concurrently.
func (c *Collector) Add(launch *jobplan.Launch, reads bool) (*Rank, error) {
	return c.add(launch, reads, func(wantTerminal bool) (*pipe, *os.File, error) {
		ours, theirs, terminal, err := openPair(wantTerminal, c.settings.Display)
		return &pipe{fd: ours, terminal: terminal}, theirs, err
	})
}

// opener returns both ends of a rank's next stream.
type opener func(wantTerminal bool) (ours *pipe, theirs *os.File, err error)

// joins reports whether a rank has one pipe for both streams, which keeps their order.
func (c *Collector) joins(launch *jobplan.Launch) bool {
	return c.settings.MergeStderr || c.errChannel() == Stdout && sameRoute(launch.Stdout, launch.Stderr)
}

func (c *Collector) add(launch *jobplan.Launch, reads bool, next opener) (*Rank, error) {
	rank := &Rank{poller: c.poller}
	var err error
	if c.joins(launch) {
		rank.Stdout, err = c.open(next, launch.Stdout, Stdout, reads, rank, true)
		rank.Stderr = rank.Stdout
		return rank, err
	}
	if rank.Stdout, err = c.open(next, launch.Stdout, Stdout, reads, rank, false); err != nil {
		return nil, err
	}
	if rank.Stderr, err = c.open(next, launch.Stderr, c.errChannel(), reads, rank, true); err != nil {
		return nil, errors.Join(err, rank.Stdout.Close())
	}
	return rank, nil
}

// Helper returns a writer of whole lines that go where a rank's stderr does.
func (c *Collector) Helper(launch *jobplan.Launch) io.Writer {
	route, channel := launch.Stderr, c.errChannel()
	if c.settings.MergeStderr {
		route, channel = launch.Stdout, Stdout
	}
	sinks, _ := c.logSinks(route) // the rank's own start has opened the files
	if route.Console {
		sinks = append(sinks, c.consoleSource(route, channel))
	}
	return sinks
}

func (c *Collector) errChannel() Channel {
	if c.settings.Display.Joined {
		return Stdout
	}
	return Stderr
}

func sameRoute(a, b jobplan.Route) bool {
	return a.Console == b.Console && a.Tag == b.Tag && a.File == b.File && len(a.Filters)+len(b.Filters) == 0
}

// open returns the writing end of a stream that goes where route says, and if tailed to the rank's tail.
func (c *Collector) open(
	next opener, route jobplan.Route, channel Channel, reads bool, rank *Rank, tailed bool,
) (*os.File, error) {
	sinks, err := c.logSinks(route)
	if err != nil {
		return nil, err
	}
	stream, theirs, err := next(route.Console && c.settings.Display.Terminal[channel])
	if err != nil {
		return nil, err
	}
	if route.Console {
		s := c.consoleSource(route, channel)
		s.buffered, s.alone, s.prompts = !stream.terminal, &c.alone, reads && stream.terminal
		sinks = append(sinks, s)
	}
	stream.sinks = append(fanOut{&rank.Recent}, sinks...)
	if tailed {
		rank.tailPipe, stream.sinks = stream, append(fanOut{&rank.tail}, stream.sinks...)
	}
	stream.passEarly()
	if err := c.poller.add(stream); err != nil {
		return nil, errors.Join(err, unix.Close(stream.fd), theirs.Close())
	}
	return theirs, nil
}

func (c *Collector) consoleSource(route jobplan.Route, channel Channel) *source {
	return &source{merger: c.console[channel], tag: route.Tag, timestamp: c.settings.Timestamp, delay: settle}
}

// logSinks returns the sinks for a route's files.
func (c *Collector) logSinks(route jobplan.Route) (fanOut, error) {
	var sinks fanOut
	if route.File != "" {
		log, err := c.log(route.File, route.Fresh)
		if err != nil {
			return nil, err
		}
		sinks = append(sinks, &source{merger: log, delay: settle, buffered: true, alone: &c.alone})
	}
	if len(route.Filters) > 0 && route.FilterFile != "" {
		log, err := c.log(route.FilterFile, false)
		if err != nil {
			return nil, err
		}
		sinks = append(sinks, &filter{words: route.Filters, matches: &source{merger: log, tag: route.Tag}})
	}
	return sinks, nil
}

// log returns the merger of a file, which several streams may share.
func (c *Collector) log(path string, fresh bool) (*merger, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if log := c.logs[path]; log != nil {
		return log, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, fmt.Errorf("cannot make the log folder: %w", err)
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if fresh {
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot open a log file: %w", err)
	}
	c.files = append(c.files, file)
	c.logs[path] = &merger{write: func(data []byte, _ string) {
		if err != nil {
			return
		}
		if _, err = file.Write(data); err != nil {
			c.settings.Fail(fmt.Errorf("cannot write a log file: %w", err))
		}
	}}
	return c.logs[path], nil
}

// Resize gives the ranks' terminals the size of display.
func (c *Collector) Resize(display Display) { c.poller.resize(display) }

// Close passes on what is left in the pipes. It does not wait for more, since a
// process outside the job, such as a tmux server, may hold them open for good.
func (c *Collector) Close() {
	c.poller.drain()
	for _, file := range c.files {
		if err := file.Close(); err != nil { // NFS reports a full disk only now
			c.settings.Fail(fmt.Errorf("cannot write a log file: %w", err))
		}
	}
}

// openPair returns the two ends of a stream: a pseudo-terminal if one is wanted
// and to be had, so that stdio writes each line at once, and else a pipe.
func openPair(wantTerminal bool, display Display) (ours int, theirs *os.File, terminal bool, err error) {
	if wantTerminal {
		if ours, theirs, err = openTerminal(display); err == nil {
			return ours, theirs, true, nil
		}
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, false, fmt.Errorf("cannot make a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	return ends[0], os.NewFile(uintptr(ends[1]), "pipe"), false, nil
}

func openTerminal(display Display) (int, *os.File, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, nil, err
	}
	number, numberErr := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	modes, modesErr := unix.IoctlGetTermios(master, unix.TCGETS)
	modes.Oflag &^= unix.OPOST // the real terminal turns newlines into CR LF
	if err := errors.Join(
		numberErr, modesErr,
		unix.IoctlSetTermios(master, unix.TCSETS, modes),
		unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0),
		setSize(master, display),
	); err != nil {
		return 0, nil, errors.Join(err, unix.Close(master))
	}
	slave, err := unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
	if err != nil {
		return 0, nil, errors.Join(err, unix.Close(master))
	}
	return master, os.NewFile(uintptr(slave), "terminal"), nil
}

func setSize(fd int, display Display) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: display.Rows, Col: display.Columns})
}
