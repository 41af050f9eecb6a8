// Package process starts, watches and ends child processes.
//
// An agent calls [ReapAll], after which os/exec would lose its children's exit
// statuses: code that can run in an agent starts every child with [Start].
// Start works in any other process too, and leaves os/exec alone there.
package process

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command describes a child. It leads a new session, and the kernel kills it if this process dies.
type Command struct {
	// Path is the executable; it is not looked up. Args includes the program's name.
	Path string
	Args []string
	// Env is the whole environment. Nil means this process's.
	Env []string
	Dir string
	// Files become descriptors 0, 1, 2 and so on. Missing or nil entries are
	// /dev/null up to 2; above, they are what this process has inherited there,
	// if anything. The caller still closes its copies.
	Files []*os.File
	// CPUs, if not empty, is the child's affinity.
	CPUs []int
	// OnExit, if set, is called once before Done is closed, perhaps before
	// Start returns. Calls come in the order of the exits and must not block.
	OnExit func(Exit)
}

// Exit is how a process ended.
type Exit struct {
	PID    int
	Status syscall.WaitStatus
	Time   time.Time
	// CPU is the user and system time of the process and the children it waited
	// for, and PeakMemory the largest resident size among them, in bytes.
	CPU        time.Duration
	PeakMemory int64
}

// Code returns the exit status as a shell gives it: 128 plus the signal, if one ended the process.
func (e Exit) Code() int {
	if e.Status.Signaled() {
		return 128 + int(e.Status.Signal())
	}
	return e.Status.ExitStatus()
}

// String returns a predicate, such as "exited with status 3" or "was killed by SIGSEGV".
func (e Exit) String() string {
	switch {
	case e.Status.CoreDump():
		return fmt.Sprintf("was killed by %s (core dumped)", SignalName(e.Status.Signal()))
	case e.Status.Signaled():
		return "was killed by " + SignalName(e.Status.Signal())
	}
	return fmt.Sprintf("exited with status %d", e.Status.ExitStatus())
}

// SignalName returns a name such as "SIGTERM", or "signal 40".
func SignalName(signal syscall.Signal) string {
	if name := unix.SignalName(signal); name != "" {
		return name
	}
	return fmt.Sprintf("signal %d", int(signal))
}

// Process is a started child. It is reaped whether or not anybody waits for it.
type Process struct {
	PID int

	onExit func(Exit)
	exit   Exit
	done   chan struct{}
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process has ended. It may be called many times.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Signal signals the process alone, and reports whether it had yet to be reaped.
func (p *Process) Signal(signal syscall.Signal) bool { return children.signal(p, p.PID, signal) }

// SignalGroup is like Signal for the process group that the child leads.
func (p *Process) SignalGroup(signal syscall.Signal) bool { return children.signal(p, -p.PID, signal) }

var devNull = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_RDWR, 0) })

// Start starts a child. It may be called concurrently. If the program cannot be
// executed, the error wraps the syscall.Errno.
func Start(c Command) (*Process, error) {
	null, err := devNull()
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{
		Dir: c.Dir, Env: c.Env, Files: make([]uintptr, max(3, len(c.Files))),
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL},
	}
	if c.Env == nil {
		attr.Env = os.Environ()
	}
	for fd := range attr.Files {
		switch {
		case fd < len(c.Files) && c.Files[fd] != nil:
			attr.Files[fd] = c.Files[fd].Fd()
		case fd <= 2:
			attr.Files[fd] = null.Fd()
		case inherited()[fd]:
			attr.Files[fd] = uintptr(fd)
		default:
			attr.Files[fd] = ^uintptr(0)
		}
	}
	p := &Process{onExit: c.OnExit, done: make(chan struct{})}
	children.expect()
	OnForkingThread(func() { p.PID, err = forkOnCPUs(c, attr) })
	runtime.KeepAlive(c.Files)
	if err != nil {
		children.admit(nil)
		return nil, &os.PathError{Op: "start", Path: c.Path, Err: err}
	}
	children.admit(p)
	return p, nil
}

// Watch takes over the waiting for a child that was started otherwise, in a process that has not called [ReapAll].
func Watch(pid int) *Process {
	p := &Process{PID: pid, done: make(chan struct{})}
	children.expect()
	children.admit(p)
	return p
}

// forkOnCPUs lends the calling thread's affinity to the child, which is thus
// bound before it touches any memory.
func forkOnCPUs(c Command, attr *syscall.ProcAttr) (int, error) {
	if len(c.CPUs) > 0 {
		var own, wanted unix.CPUSet
		for _, cpu := range c.CPUs {
			wanted.Set(cpu)
		}
		if err := unix.SchedGetaffinity(0, &own); err != nil {
			return 0, fmt.Errorf("read the CPU affinity: %w", err)
		}
		if err := unix.SchedSetaffinity(0, &wanted); err != nil {
			return 0, fmt.Errorf("bind to CPUs %v: %w", c.CPUs, err)
		}
		defer func() { _ = unix.SchedSetaffinity(0, &own) }() // the thread had this mask a moment ago
	}
	return forkExec(c.Path, c.Args, attr)
}

// inherited holds the descriptors that this process got from its parent, and passes on.
var inherited = sync.OnceValue(func() map[int]bool {
	fds := map[int]bool{}
	for _, name := range folderNames("/proc/self/fd") {
		if fd, err := strconv.Atoi(name); err == nil {
			flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
			fds[fd] = err == nil && flags&unix.FD_CLOEXEC == 0
		}
	}
	return fds
})

var lastingThreads struct {
	sync.Mutex
	idle  []chan func()
	ids   sync.Map
	slack time.Duration
}

// SetTimerSlack gives children that timer slack in place of this process's, unless it is 0. Call it before the first [Start].
func SetTimerSlack(slack time.Duration) { lastingThreads.slack = slack }

// OnForkingThread runs work on a thread that never ends, since the kernel sends
// the parent-death signal when the thread that forked does. [Start] calls it;
// a caller that starts many children in a row saves the hand-overs by doing so itself.
func OnForkingThread(work func()) {
	// Only the goroutine that is locked to such a thread ever runs on it.
	if _, lasting := lastingThreads.ids.Load(unix.Gettid()); lasting {
		work()
		return
	}
	var thread chan func()
	lastingThreads.Lock()
	if last := len(lastingThreads.idle) - 1; last >= 0 {
		thread, lastingThreads.idle = lastingThreads.idle[last], lastingThreads.idle[:last]
	} else {
		thread = make(chan func())
		go func() {
			runtime.LockOSThread()
			lastingThreads.ids.Store(unix.Gettid(), true)
			if lastingThreads.slack > 0 {
				_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(lastingThreads.slack), 0, 0, 0) // a thread may always set its own
			}
			for work := range thread {
				work()
			}
		}()
	}
	lastingThreads.Unlock()

	done := make(chan struct{})
	thread <- func() { work(); close(done) }
	<-done
	lastingThreads.Lock()
	lastingThreads.idle = append(lastingThreads.idle, thread)
	lastingThreads.Unlock()
}
