package cluster

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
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
	"github.com/gorun-hpc/gorun/launcher/job"
)

// parallelLogins bounds the logins in progress, each of which costs this
// machine a key exchange and perhaps a copy of gorun.
const parallelLogins = 64

// sshStarter starts each agent through a login of its own. The login's standard
// input and output are the agent's stream, so gorun opens no port for it.
type sshStarter struct {
	path       string
	args       []string
	interfaces string
	limits     []limit
	bundle     *bundle
	logins     sync.WaitGroup
}

func newSSHStarter(spec *job.Spec) (*sshStarter, error) {
	args, err := rshCommand(spec)
	if err != nil {
		return nil, err
	}
	path, err := exec.LookPath(args[0])
	if err != nil {
		return nil, job.Errorf(job.ExitInternal, "other hosts cannot be reached: %w: install it, or name another command with --rsh", err)
	}
	files, err := newBundle(spec.Environ.Getenv)
	return &sshStarter{path: path, args: args, interfaces: spec.Nodes.Interface, limits: ownLimits(), bundle: files}, err
}

// rshCommand returns the login command with its options.
func rshCommand(spec *job.Spec) ([]string, error) {
	getenv := func(name string) string {
		// Slurm sets Hydra's variables to this option of srun's.
		if value := spec.Environ.Getenv(name); value != "--external-launcher" {
			return value
		}
		return ""
	}
	commandSource, command := "--rsh", spec.Nodes.Rsh
	if command == "" {
		commandSource, command = firstSet(getenv, rshVars)
		command, _, _ = strings.Cut(command, " : ") // Open MPI's list of alternatives
	}
	optionsSource, options := "plm_rsh_args", spec.Nodes.RshArgs
	if options == "" {
		optionsSource, options = firstSet(getenv, rshArgsVars)
	}
	args, err := shellquote.Split(command)
	if err != nil {
		return nil, job.Usagef("%s %q: %w", commandSource, command, err)
	}
	more, err := shellquote.Split(options)
	if err != nil {
		return nil, job.Usagef("%s %q: %w", optionsSource, options, err)
	}
	if len(args) == 0 {
		args = []string{"ssh"}
	}
	if args = append(args, more...); filepath.Base(args[0]) == "ssh" {
		args = append(args, "-T") // a terminal would garble the stream
	}
	return args, nil
}

func (s *sshStarter) start(ctx context.Context, hosts []job.Host, report func(arrival)) {
	turns := make(chan struct{}, parallelLogins)
	for i, host := range hosts {
		if isThisMachine(host) {
			// Before any login, so that the guardian can tell its own children from inherited ones.
			m, err := startLocal(host, newGreeting(host.Name, s.interfaces))
			s.logins.Go(func() { report(arrival{i, m, err}) })
		}
	}
	for i, host := range hosts {
		if isThisMachine(host) {
			continue
		}
		s.logins.Go(func() {
			select {
			case turns <- struct{}{}:
			case <-ctx.Done():
				return
			}
			m, err := s.login(ctx, host)
			<-turns
			report(arrival{i, m, err})
		})
	}
}

func (s *sshStarter) close() { s.logins.Wait() }

// login starts the agent on one host.
func (s *sshStarter) login(ctx context.Context, host job.Host) (*member, error) {
	args := slices.Clone(s.args)
	if host.User != "" {
		args = append(args, "-l", host.User)
	}
	if host.Port != 0 {
		args = append(args, "-p", strconv.Itoa(host.Port))
	}
	// One plain word means the same to every login shell. The script follows on standard input.
	l, err := startLogin(s.path, append(args, host.Name, "/bin/sh"))
	if err != nil {
		return nil, job.Errorf(job.ExitInternal, "host %s: %w", host.Name, err)
	}
	s.logins.Go(func() {
		dismiss(l.process, <-l.closed)
		awaitMessages(l.silent)
	})
	conn := newStream(l)
	abandon := context.AfterFunc(ctx, func() { l.end(0) })
	g, err := s.bundle.bootstrap(conn, orders{Interfaces: s.interfaces, User: host.User, Limits: s.limits}, &l.said)
	if !abandon() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		defer l.Close()
		if _, known := errors.AsType[*job.Error](err); known {
			return nil, fmt.Errorf("host %s: %w", host.Name, err)
		}
		return nil, job.Errorf(job.ExitInternal, "no agent started on host %s: %w%s\ncheck that `%s true` works without a prompt, and that the command passes its input on (no -n)",
			host.Name, l.explain(err), &l.said, shellquote.Join(append(args, host.Name)...))
	}
	conn.explain = l.explain
	g.Name = host.Name
	return newMember(nodeset.Node{Host: host, Stream: conn}, g), nil
}

// login is a running ssh. Reads and writes go to the remote command.
type login struct {
	*os.File
	name    string
	process *process.Process
	// said holds what was printed before the agent started: a banner, a login
	// script's chatter, or the reason for a failure.
	said tail
	// silent is closed at the end of standard error.
	silent chan struct{}
	// closed gives, once, how long ssh may take to end.
	closed chan time.Duration
	once   sync.Once
}

func startLogin(path string, args []string) (*login, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", args[0], err)
	}
	_ = unix.SetNonblock(pair[0], true) // cannot fail; the other end blocks, as a command expects of its input
	ours, theirs := os.NewFile(uintptr(pair[0]), args[0]), os.NewFile(uintptr(pair[1]), args[0])
	defer theirs.Close()
	l := &login{File: ours, name: filepath.Base(args[0]), silent: make(chan struct{}), closed: make(chan time.Duration, 1)}
	started := false
	messages, err := pipeLines(l.silent, func(line string) {
		switch {
		case started:
			fmt.Fprint(os.Stderr, line)
		case strings.Contains(line, markerAgent):
			started = true
		default:
			l.said.add(line)
		}
	})
	if err == nil {
		defer messages.Close()
		// In a session of its own, ssh is spared the terminal's Ctrl-C, and fails rather than prompts.
		l.process, err = process.Start(process.Command{Path: path, Args: args, Files: []*os.File{theirs, theirs, messages}})
	}
	if err != nil {
		ours.Close()
		return nil, err
	}
	return l, nil
}

// pipeLines returns a pipe whose lines go to handle. It closes done at their end.
func pipeLines(done chan<- struct{}, handle func(line string)) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(done)
		defer r.Close()
		for reader := bufio.NewReader(r); ; {
			line, err := reader.ReadSlice('\n')
			if len(line) > 0 {
				handle(string(line))
			}
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	}()
	return w, nil
}

func (l *login) Close() error {
	l.end(exitPatience)
	return nil
}

func (l *login) end(patience time.Duration) {
	l.once.Do(func() {
		l.File.Close()
		l.closed <- patience
	})
}

// explain gives ssh's fate in place of the end of its stream.
func (l *login) explain(err error) error {
	if errors.Is(err, os.ErrClosed) {
		return err
	}
	select {
	case <-l.process.Done():
		awaitMessages(l.silent)
		return fmt.Errorf("%s %v", l.name, l.process.Wait())
	case <-time.After(time.Second):
		return err
	}
}

// awaitMessages waits for the end of a dead process's output, but briefly: a
// shared ssh connection may keep the pipe open.
func awaitMessages(silent <-chan struct{}) {
	select {
	case <-silent:
	case <-time.After(100 * time.Millisecond):
	}
}
