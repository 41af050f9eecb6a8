package ssh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kballard/go-shellquote"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// login is a running ssh. Reads and writes go to the remote command.
type login struct {
	*os.File
	name    string
	process *tool.Process
	// said holds what was printed before the agent started: a banner, a login
	// script's chatter, or the reason for a failure.
	said tail
	// closed gives how long ssh may take to end.
	closed chan time.Duration
}

// remoteShell is one plain word, which means the same to every login shell. The script follows on standard input.
const remoteShell = "/bin/sh"

// loginArgs returns the command that reaches a host.
func (s *starter) loginArgs(host job.Host) []string {
	args := slices.Clone(s.args)
	if host.User != "" {
		args = append(args, "-l", host.User)
	}
	if host.Port != 0 {
		args = append(args, "-p", strconv.Itoa(host.Port))
	}
	return append(args, host.Name)
}

// login runs gorun on one host, and returns its greeting.
func (s *starter) login(ctx context.Context, host job.Host, o setup) (_ *nodeset.Conn, g nodeset.Greeting, err error) {
	args := s.loginArgs(host)
	l, err := startLogin(process.Command{
		Path: s.path, Args: append(args, remoteShell), Env: s.spec.Environ, OutlivesParent: true,
	}, s.parent.Stderr)
	if err != nil {
		return nil, g, job.Errorf(job.ExitInternal, "host %s: %w", host.Name, err)
	}
	dismissExecutor, err := startExecutor(l.File, l.process.PID)
	if err != nil {
		l.File.Close()
		l.process.Stop(0)
		return nil, g, job.Errorf(job.ExitInternal, "host %s: %w", host.Name, err)
	}
	s.logins.Go(func() {
		timeout := <-l.closed
		dismissExecutor()
		l.process.Stop(timeout)
	})
	conn := nodeset.NewConn(l)
	abandon := context.AfterFunc(ctx, func() { l.end(0) })
	g, err = s.bundle.bootstrap(conn, o, &l.said)
	if !abandon() {
		return nil, g, context.Cause(ctx)
	}
	if err != nil {
		defer l.Close()
		if _, known := errors.AsType[*job.Error](err); known {
			return nil, g, fmt.Errorf("host %s: %w", host.Name, err)
		}
		return nil, g, job.Errorf(job.ExitInternal, "no agent started on host %s: %w%s\n"+
			"check that `%s true` works without a prompt, and that the command passes its input on (no -n)",
			host.Name, l.explain(err), &l.said, shellquote.Join(args...))
	}
	conn.Explain = l.explain
	return conn, g, nil
}

// startLogin starts ssh, and passes on to stderr what it prints once the agent has started.
func startLogin(command process.Command, stderr *os.File) (*login, error) {
	name := filepath.Base(command.Args[0])
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", name, err)
	}
	_ = unix.SetNonblock(pair[0], true) // cannot fail; the other end blocks, as a command expects of its input
	ours, theirs := os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name)
	defer theirs.Close()
	l := &login{File: ours, name: name, closed: make(chan time.Duration, 1)}
	started := false
	command.Files = []*os.File{theirs, theirs}
	// In a session of its own, ssh is spared the terminal's Ctrl-C, and fails rather than prompts.
	l.process, err = tool.Start(command, func(line string) {
		switch {
		case started:
			fmt.Fprint(stderr, line)
		case strings.Contains(line, markerAgent):
			started = true
		default:
			l.said.add(line)
		}
	})
	if err != nil {
		ours.Close()
	}
	return l, err
}

func (l *login) Close() error {
	l.end(tool.ExitTimeout)
	return nil
}

func (l *login) end(timeout time.Duration) {
	if !errors.Is(l.File.Close(), os.ErrClosed) {
		l.closed <- timeout
	}
}

// explain gives the way in which ssh ended, in place of the end of its stream.
func (l *login) explain(err error) error {
	if !errors.Is(err, os.ErrClosed) && l.process.Ends(time.Second) {
		return fmt.Errorf("%s %v", l.name, l.process.Wait())
	}
	return err
}

// tail keeps the last lines that a login printed.
type tail struct {
	mu    sync.Mutex
	lines []string
}

func (t *tail) add(line string) {
	const mostLines, mostBytes = 6, 400
	if line = strings.TrimSpace(line); line != "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lines = append(t.lines[max(0, len(t.lines)-mostLines+1):], line[:min(len(line), mostBytes)])
	}
}

// String returns the lines, each indented on a new line.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Join(append([]string{""}, t.lines...), "\n  ")
}
