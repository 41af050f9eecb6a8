package process

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// reaper is the one owner of wait4 for the children of Start.
type reaper struct {
	once sync.Once
	wake chan os.Signal

	// mu is held across wait4 and kill, so that no reused pid is ever signalled.
	mu      sync.Mutex
	all     bool // reap every child, not only the running ones
	running map[int]*Process
	// While forks are in flight, an unknown pid may be one of theirs.
	forks int
	early map[int]Exit
}

var children = reaper{wake: make(chan os.Signal, 1), running: map[int]*Process{}, early: map[int]Exit{}}

// Adopt makes this process the parent of its orphaned descendants, so that
// [Descendants] finds them however they detach themselves.
func Adopt() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	return nil
}

// ReapAll is [Adopt] for a process that starts all its children with [Start]:
// orphans are also reaped as they end.
func ReapAll() error {
	children.mu.Lock()
	children.all = true
	children.mu.Unlock()
	children.start()
	return Adopt()
}

func (r *reaper) start() {
	r.once.Do(func() {
		go func() {
			signal.Notify(r.wake, syscall.SIGCHLD)
			for {
				r.reap()
				<-r.wake
			}
		}()
	})
}

// expect announces a fork, which admit then settles.
func (r *reaper) expect() {
	r.start()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forks++
}

// admit registers the child of a fork, or nil if it failed.
func (r *reaper) admit(p *Process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p != nil {
		if exit, ended := r.early[p.PID]; ended {
			delete(r.early, p.PID)
			p.finish(exit)
		} else {
			r.running[p.PID] = p
			if !r.all { // its SIGCHLD may have come and gone
				r.reapOne(p.PID)
			}
		}
	}
	if r.forks--; r.forks == 0 {
		clear(r.early)
	}
}

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all {
		for r.reapOne(-1) {
		}
		return
	}
	for pid := range r.running {
		r.reapOne(pid)
	}
}

// reapOne collects one ended child, and reports whether there was one.
func (r *reaper) reapOne(wanted int) bool {
	var status syscall.WaitStatus
	var usage syscall.Rusage
	pid, err := syscall.Wait4(wanted, &status, syscall.WNOHANG, &usage)
	if err != nil || pid == 0 {
		return false
	}
	if status.Stopped() { // a child that asked to be traced
		return true
	}
	exit := Exit{
		PID: pid, Status: status, Time: time.Now(),
		CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), PeakMemory: usage.Maxrss << 10,
	}
	if p := r.running[pid]; p != nil {
		delete(r.running, pid)
		p.finish(exit)
	} else if r.forks > 0 {
		r.early[pid] = exit
	}
	return true
}

func (p *Process) finish(exit Exit) {
	p.exit = exit
	if p.onExit != nil {
		p.onExit(exit)
	}
	close(p.done)
}

// signal sends to target, a pid or a negated group, unless p has ended.
func (r *reaper) signal(p *Process, target int, signal syscall.Signal) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running[p.PID] == p {
		r.reapOne(p.PID)
	}
	if r.running[p.PID] != p {
		return false
	}
	_ = syscall.Kill(target, signal) // refused only by a child that changed its user
	return true
}

// hasChildren is a quick test that spares most launches a walk through /proc.
func hasChildren() bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return !errors.Is(err, unix.ECHILD)
}

// Started returns the pids of the children of Start that are still running.
func Started() []int {
	children.mu.Lock()
	defer children.mu.Unlock()
	return slices.Collect(maps.Keys(children.running))
}
