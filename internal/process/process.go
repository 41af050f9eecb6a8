// Package process starts, watches and ends child processes.
//
// [Start] waits for its own child and leaves a program's other children alone. A process that owns all its
// descendants, as an agent does, calls [Adopt], collects them with a [Reaper], and ends them with [Sweep].
package process

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command describes a child. It leads a new session.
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
	// Memory, unless its Mode is 0, is the child's memory policy.
	Memory MemoryPolicy
	// OnExit, if set, is called once before Done is closed, perhaps before
	// Start returns. It must not block. Under one Reaper, calls come in the order of the exits.
	OnExit func(Exit)
	// Reaper is this process's, if it has one.
	Reaper *Reaper
	// OutlivesParent keeps the kernel from killing the child when this process dies.
	OutlivesParent bool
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

	// mu is held across wait4 and kill, so that no reused pid is ever signalled. It guards reap and exit.
	mu *sync.Mutex
	// reap collects the process if it has ended.
	reap   func()
	exit   Exit
	onExit func(Exit)
	done   chan struct{}
}

// Start starts a child. It may be called concurrently. If the program cannot be
// executed, the error wraps the syscall.Errno.
func Start(c Command) (*Process, error) {
	p := &Process{onExit: c.OnExit, done: make(chan struct{})}
	fork := func() (err error) {
		p.PID, err = c.fork()
		return err
	}
	start := startAlone
	if c.Reaper != nil {
		start = c.Reaper.start
	}
	if err := start(p, fork); err != nil {
		return nil, &os.PathError{Op: "start", Path: c.Path, Err: err}
	}
	return p, nil
}

// startAlone forks from a thread that then waits for this child and no other. The thread thus outlasts the child,
// which gets the parent-death signal when the thread that forked it ends.
func startAlone(p *Process, fork func() error) error {
	p.mu = new(sync.Mutex)
	p.reap = func() {
		exit, err := poll(p.PID)
		if err != nil { // other code in this program has taken the status
			p.finish(Exit{PID: p.PID, Status: 255 << 8, Time: time.Now()})
		} else if exit.PID != 0 && !exit.Status.Stopped() {
			p.finish(exit)
		}
	}
	forked := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := fork()
		forked <- err
		for err == nil && p.Signal(0) {
			_ = unix.Waitid(unix.P_PID, p.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) // Signal reaps
		}
	}()
	return <-forked
}

// fork must run on a locked thread. It lends that thread's affinity and memory policy to the child, which is thus
// bound before it touches any memory.
func (c Command) fork() (int, error) {
	files, release, err := c.descriptors()
	if err != nil {
		return 0, err
	}
	defer release()
	defer runtime.KeepAlive(c.Files)
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true}}
	if !c.OutlivesParent {
		attr.Sys.Pdeathsig = syscall.SIGKILL
	}
	if c.Env == nil {
		attr.Env = os.Environ()
	}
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
	if c.Memory.Mode != 0 {
		restore, err := c.Memory.lend()
		if err != nil {
			return 0, err
		}
		defer restore()
	}
	return syscall.ForkExec(c.Path, c.Args, attr)
}

// poll is a wait4 that does not block. The PID is 0 if no child has news.
func poll(pid int) (Exit, error) {
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, err := syscall.Wait4(pid, &status, syscall.WNOHANG, &usage)
	return Exit{
		PID: pid, Status: status, Time: time.Now(),
		CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), PeakMemory: usage.Maxrss << 10,
	}, err
}

func (p *Process) finish(exit Exit) {
	p.exit = exit
	if p.onExit != nil {
		p.onExit(exit)
	}
	close(p.done)
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the process has ended. It may be called many times.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Signal signals the process alone, and reports whether it had yet to end.
func (p *Process) Signal(signal syscall.Signal) bool { return p.kill(p.PID, signal) }

// SignalGroup is like Signal for the process group that the child leads.
func (p *Process) SignalGroup(signal syscall.Signal) bool { return p.kill(-p.PID, signal) }

func (p *Process) kill(target int, signal syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exit.PID == 0 {
		p.reap()
	}
	if p.exit.PID != 0 {
		return false
	}
	_ = syscall.Kill(target, signal) // refused only by a child that changed its user
	return true
}
