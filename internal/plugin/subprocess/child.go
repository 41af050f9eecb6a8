package subprocess

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// drainTime bounds the wait for output after an exit, since a descendant may hold the pipe.
const drainTime = 500 * time.Millisecond

// child is a plugin's process, with what it prints.
type child struct {
	command  Command
	output   output
	lifeline *os.File
	// done is closed when the process has ended and its output has been passed on.
	done    chan struct{}
	process *process.Process
}

func newChild(command Command) *child {
	c := &child{command: command, done: make(chan struct{})}
	c.output.sink, c.output.handshake = command.Output, make(chan handshake, 1)
	return c
}

// spawn starts the process with go-plugin's variables.
func (c *child) spawn(socketDir string) error {
	printed, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdout.Close()
	lifeline, held, err := os.Pipe()
	if err != nil {
		return errors.Join(err, printed.Close())
	}
	defer lifeline.Close()
	args := append(slices.Clone(c.command.Wrapper), c.command.Path)
	environ := append(withoutHandshake(c.command.Environ), VarKind+"="+Kind,
		"PLUGIN_PROTOCOL_VERSIONS="+strconv.Itoa(proxy.Version), "PLUGIN_UNIX_SOCKET_DIR="+socketDir)
	process, err := process.Start(process.Command{
		Path: args[0], Args: args, Env: environ, Dir: c.command.Dir, CPUs: c.command.CPUs,
		Files: []*os.File{1: stdout, 2: stdout, LifelineFD: lifeline}, Reaper: c.command.Reaper,
	})
	if err != nil {
		return errors.Join(explainExec(err), printed.Close(), held.Close())
	}
	c.process, c.lifeline = process, held
	go func() {
		process.Wait()
		_ = printed.SetReadDeadline(time.Now().Add(drainTime)) // fails once the relay has closed it
	}()
	go func() {
		c.output.relay(printed)
		_ = printed.Close() // never written through
		process.Wait()
		close(c.done)
	}()
	return nil
}

// withoutHandshake drops what a go-plugin further up the process tree has set.
func withoutHandshake(environ []string) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{VarKind, "PLUGIN_PROTOCOL_VERSIONS", "PLUGIN_CLIENT_CERT",
			"PLUGIN_MULTIPLEX_GRPC", "PLUGIN_UNIX_SOCKET_DIR", "PLUGIN_UNIX_SOCKET_GROUP"}, name)
	})
}

func explainExec(err error) error {
	var errno syscall.Errno
	errors.As(err, &errno)
	switch errno {
	case syscall.EACCES:
		return fmt.Errorf("cannot be started: %w: make it executable (chmod +x)", errno)
	case syscall.ENOEXEC:
		return fmt.Errorf("cannot be started: %w: build it for this machine", errno)
	case syscall.ENOENT:
		return fmt.Errorf("cannot be started: %w: it, or the interpreter that it names, is missing", errno)
	}
	return fmt.Errorf("cannot be started: %w", err)
}

func (c *child) kill() { c.process.SignalGroup(syscall.SIGKILL) }

func (c *child) endsWithin(limit time.Duration) bool {
	select {
	case <-c.done:
		return true
	case <-time.After(limit):
		return false
	}
}

func (c *child) withOutput(err error) error {
	if text := c.output.kept(); text != "" {
		return fmt.Errorf("%w; it printed: %s", err, text)
	}
	return err
}

const (
	keptLines     = 5
	keptLineBytes = 300
)

// handshakeLine is go-plugin's: core version, service version, network, address, and more.
var handshakeLine = textio.Pattern(`1\|(\d{1,9})\|(?:unix|tcp)\|([^|]*)\|.*\n`)

type handshake struct {
	version int
	socket  string
}

// output picks the handshake out of what a child prints. A debugger or a library's banner may come before it.
type output struct {
	// handshake is closed when the output ends.
	handshake chan handshake
	shaken    bool
	sink      io.Writer

	mu    sync.Mutex
	first []string
}

// relay reads from until it ends.
func (o *output) relay(from io.Reader) {
	defer close(o.handshake)
	reader := bufio.NewReaderSize(from, 64<<10)
	for {
		line, err := reader.ReadSlice('\n')
		o.pass(o.takeHandshake(line))
		if err != nil && err != bufio.ErrBufferFull { //nolint:errorlint // ReadSlice returns it bare
			return
		}
	}
}

// takeHandshake returns the rest of the line.
func (o *output) takeHandshake(line []byte) []byte {
	if o.shaken {
		return line
	}
	match := handshakeLine().FindSubmatchIndex(line)
	if match == nil {
		return line
	}
	version, _ := strconv.Atoi(string(line[match[2]:match[3]])) // the pattern admits digits only
	o.handshake <- handshake{version, string(line[match[4]:match[5]])}
	o.shaken = true
	return line[:match[0]]
}

func (o *output) pass(line []byte) {
	if len(line) == 0 {
		return
	}
	if o.sink != nil {
		if line[len(line)-1] != '\n' {
			line = append(bytes.Clone(line), '\n')
		}
		_, _ = o.sink.Write(line) // the child must not stop because its log did
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := bytes.TrimSpace(line); len(text) > 0 && len(o.first) < keptLines {
		o.first = append(o.first, strings.ToValidUTF8(string(text[:min(len(text), keptLineBytes)]), "?"))
	}
}

// kept returns the first lines that had no sink to go to.
func (o *output) kept() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.first, "; ")
}
