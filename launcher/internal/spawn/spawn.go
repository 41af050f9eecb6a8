// Package spawn starts this node's agent, below its keeper. Package agent says what each of them does.
package spawn

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// Command and KeeperCommand are the hidden subcommands that run the agent and its
	// keeper. Their argument is the descriptor of the agent's stream.
	Command, KeeperCommand = "node-agent", "node-keeper"
	// KeeperName is the keeper's name as a process, which `pkill gorun` must not match.
	KeeperName = "job-keeper"

	// Self is this very program even if a new version has been installed since.
	Self = "/proc/self/exe"
	// exitTimeout is how long an agent may take to kill its ranks and exit once its stream has closed.
	exitTimeout = 3 * time.Second
)

// Options says how an agent is started.
type Options struct {
	// Gorun is the binary that runs the keeper and the agent.
	Gorun string
	// Env is their environment. Nil means this process's.
	Env []string
	// Stdin is for the rank that reads the job's input, and Stderr for the agents' own messages. Nil is /dev/null.
	Stdin, Stderr *os.File
	// Subreaper makes this process adopt orphans, and kill the children that it has gained if the keeper is killed.
	// Only the gorun command sets it, since another program's children are not the job's.
	Subreaper bool
	// Deadline, if set, has the keeper kill the agent when it passes.
	Deadline *Deadline
}

// Installed returns the path under which other nodes may find Gorun, and beside which its plugins are.
func (o Options) Installed() (string, error) {
	if o.Gorun == Self {
		return os.Executable()
	}
	return filepath.EvalSymlinks(o.Gorun)
}

// Agent is the stream to a started agent, which exits when the stream is closed.
type Agent struct {
	stream *os.File
	keeper *process.Process
	// report is the keeper's stdout, where it says how the agent ended.
	report    *os.File
	subreaper bool
	spare     []int
	closing   sync.Once
}

// Start starts a keeper, which starts the agent.
func Start(options Options) (*Agent, error) {
	a := &Agent{subreaper: options.Subreaper}
	if a.subreaper {
		if err := process.Adopt(); err != nil {
			return nil, err
		}
		for _, info := range process.Descendants() { // in `gorun prog > >(tee log)`, tee is gorun's child
			a.spare = append(a.spare, info.PID)
		}
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	a.stream = os.NewFile(uintptr(pair[0]), "agent")
	theirs := os.NewFile(uintptr(pair[1]), "coordinator")
	defer theirs.Close()
	var stdout *os.File
	if a.report, stdout, err = os.Pipe(); err != nil {
		return nil, errors.Join(err, a.stream.Close())
	}
	defer stdout.Close()

	// The user's descriptors pass to the agent, and on to the ranks.
	fd := streamDescriptor()
	files := make([]*os.File, fd+1)
	files[0], files[1], files[2], files[fd] = options.Stdin, stdout, options.Stderr, theirs
	argument := strconv.Itoa(fd)
	if options.Deadline != nil {
		files, argument = append(files, options.Deadline.file), argument+deadlineMark
	}
	a.keeper, err = process.Start(process.Command{
		Path: options.Gorun, Args: []string{KeeperName, KeeperCommand, argument},
		Env: options.Env, Files: files, OutlivesParent: true,
	})
	if err != nil {
		return nil, errors.Join(err, a.stream.Close(), a.report.Close())
	}
	return a, nil
}

// streamDescriptor returns a high number. That leaves the low ones to the user,
// and has the kernel size the agent's table before it has threads: afterwards,
// each doubling waits for an RCU grace period, which can outlast a whole launch.
func streamDescriptor() int {
	const wanted, spare = 512, 8
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil && limit.Cur < wanted+spare {
		return max(int(limit.Cur)-spare, 3)
	}
	return wanted
}

// StartAgent starts the agent from its keeper. The agent inherits the stream's descriptor, which argument names.
func StartAgent(argument string, stdout *os.File) (*process.Process, error) {
	return process.Start(process.Command{
		Path: Self, Args: []string{"gorun", Command, argument},
		Files: []*os.File{os.Stdin, stdout, os.Stderr}, OutlivesParent: true,
	})
}

// Done is closed when the keeper has ended.
func (a *Agent) Done() <-chan struct{} { return a.keeper.Done() }

func (a *Agent) Write(p []byte) (int, error) { return a.stream.Write(p) }

// Read says how the agent ended, in place of the end of the stream.
func (a *Agent) Read(p []byte) (int, error) {
	n, err := a.stream.Read(p)
	if err != nil {
		_ = a.report.SetReadDeadline(time.Now().Add(exitTimeout)) // a pipe takes one
		if report, _ := io.ReadAll(a.report); len(report) > 0 {
			err = errors.New(string(report))
		}
	}
	return n, err
}

// Close returns once the agent and its descendants have ended.
func (a *Agent) Close() error {
	a.closing.Do(func() {
		_ = a.stream.Close() // the agent's cue to exit
		defer a.report.Close()
		a.keeper.Signal(syscall.SIGCONT)
		overdue := time.AfterFunc(exitTimeout, func() { a.keeper.Signal(syscall.SIGKILL) })
		defer overdue.Stop()
		if a.keeper.Wait().Status.Signaled() && a.subreaper {
			process.Sweep(exitTimeout, a.spare...)
		}
	})
	return nil
}
