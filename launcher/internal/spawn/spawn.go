// Package spawn starts this node's agent, below its keeper.
//
// A launch is mostly the time that two copies of gorun take to initialise their
// packages. So when the command line begins with a rank count, this package
// starts the agent from its own init, and both initialise at once. Go
// initialises a package only after its imports: one more here could lose the lead.
package spawn

import (
	"os"
	"strconv"
	"syscall"
)

const (
	// Command and KeeperCommand are the hidden subcommands that run the agent and its
	// keeper. Their argument is the descriptor of the agent's stream.
	Command, KeeperCommand = "node-agent", "node-keeper"
	// KeeperName is the keeper's name as a process, which `pkill gorun` must not match.
	KeeperName = "job-keeper"
)

// self is this very program even if a new version has been installed since.
const self = "/proc/self/exe"

// Agent is a started agent. It exits when its stream is closed.
type Agent struct {
	// PID is that of its keeper, which fails if the agent does, and then says on Fate how.
	PID          int
	Stream, Fate *os.File
}

// ahead is the agent that init has started, until it is taken.
var ahead *Agent

func init() {
	if len(os.Args) > 3 {
		switch os.Args[1] {
		case "-np", "-n", "--np", "--nproc-per-node", "--nproc_per_node":
			ahead, _ = Start() // the next call reports the error
		}
	}
}

// Start returns the agent that was started ahead, or starts one. The caller waits for it.
func Start() (*Agent, error) {
	if agent := ahead; agent != nil {
		ahead = nil
		return agent, nil
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer syscall.Close(pair[1])
	fate, teller, err := os.Pipe()
	if err != nil {
		_ = syscall.Close(pair[0])
		return nil, err
	}
	defer teller.Close()
	// The user's descriptors pass to the agent, and on to the ranks. Stdout is gorun's alone.
	files := make([]uintptr, streamDescriptor())
	for fd := range files {
		flags, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
		if files[fd] = uintptr(fd); errno != 0 || flags&syscall.FD_CLOEXEC != 0 {
			files[fd] = ^uintptr(0)
		}
	}
	files[syscall.Stdout] = teller.Fd()
	restoreSlack := raiseSlack()
	pid, err := syscall.ForkExec(self, []string{KeeperName, KeeperCommand, strconv.Itoa(len(files))}, &syscall.ProcAttr{
		Env: os.Environ(), Files: append(files, uintptr(pair[1])), Sys: &syscall.SysProcAttr{Setsid: true},
	})
	restoreSlack()
	if err != nil {
		_, _ = syscall.Close(pair[0]), fate.Close()
		return nil, err
	}
	return &Agent{PID: pid, Stream: os.NewFile(uintptr(pair[0]), "agent"), Fate: fate}, nil
}

// StartAgent starts the agent from its keeper, in a session of its own, and returns its pid.
func StartAgent(argument string) (int, error) {
	const closed = ^uintptr(0)
	return syscall.ForkExec(self, []string{"gorun", Command, argument}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, closed, 2}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
}

// Discard ends the agent that was started ahead, if nobody has taken it.
func Discard() {
	if ahead != nil {
		_ = ahead.Stream.Close()
		_, _ = syscall.Wait4(ahead.PID, nil, 0, nil)
		_ = ahead.Fate.Close()
		ahead = nil
	}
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
