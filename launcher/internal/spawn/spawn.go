// Package spawn starts the process of this node's agent.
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

// Command is the hidden subcommand that runs the agent. Its argument is the descriptor of its stream.
const Command = "node-agent"

// Agent is a started agent, in a session of its own. It exits when its stream is closed.
type Agent struct {
	PID    int
	Stream *os.File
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
	// The user's descriptors pass to the agent, and on to the ranks. Stdout is gorun's alone.
	files := make([]uintptr, streamDescriptor())
	for fd := range files {
		flags, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
		if files[fd] = uintptr(fd); errno != 0 || flags&syscall.FD_CLOEXEC != 0 || fd == syscall.Stdout {
			files[fd] = ^uintptr(0)
		}
	}
	// /proc/self/exe is this very program even if a new version has been installed since.
	restoreSlack := raiseSlack()
	pid, err := syscall.ForkExec("/proc/self/exe", []string{"gorun", Command, strconv.Itoa(len(files))}, &syscall.ProcAttr{
		Env: os.Environ(), Files: append(files, uintptr(pair[1])), Sys: &syscall.SysProcAttr{Setsid: true},
	})
	restoreSlack()
	if err != nil {
		_ = syscall.Close(pair[0])
		return nil, err
	}
	return &Agent{PID: pid, Stream: os.NewFile(uintptr(pair[0]), "agent")}, nil
}

// Discard ends the agent that was started ahead, if nobody has taken it.
func Discard() {
	if ahead != nil {
		_ = syscall.Kill(ahead.PID, syscall.SIGKILL) // it has started nothing
		_, _ = syscall.Wait4(ahead.PID, nil, 0, nil)
		_ = ahead.Stream.Close()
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
