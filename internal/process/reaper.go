package process

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Adopt makes this process the parent of its orphaned descendants, so that
// [Descendants] finds them however they detach themselves.
func Adopt() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	return nil
}

// Reaper collects every child of this process as it ends, adopted orphans too. Until it is closed, a child whose
// exit status matters must name it in [Command], and os/exec cannot be used.
type Reaper struct {
	forks  chan func()
	closed chan struct{}
	close  func()
	// inherited is found once, before children start and end all around.
	inherited []int

	mu      sync.Mutex
	running map[int]*Process
	// early holds the exits of unknown pids while forks are in flight, since they may be those forks' children.
	inFlight int
	early    map[int]Exit
	resting  bool
}

// NewReaper returns a Reaper that can start the given number of children at once.
func NewReaper(threads int) *Reaper {
	r := &Reaper{
		forks: make(chan func()), closed: make(chan struct{}), running: map[int]*Process{}, early: map[int]Exit{},
		inherited: inheritedDescriptors(),
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	r.close = sync.OnceFunc(func() {
		signal.Stop(ended)
		r.reapAll()
		close(r.closed)
	})
	go func() {
		for {
			select {
			case <-ended:
				r.reapAll()
			case <-r.closed:
				return
			}
		}
	}()
	for range threads {
		go r.serveForks()
	}
	return r
}

// Close collects the children that have ended, and no more after that. Those that still run may be killed.
func (r *Reaper) Close() { r.close() }

// Rest has r collect only the children that it has started, as if it were closed to others, or all again.
func (r *Reaper) Rest(on bool) {
	r.reapAll()
	r.mu.Lock()
	r.resting = on
	r.mu.Unlock()
	r.reapAll()
}

// Running returns the pids of the children that were started with r and have not ended.
func (r *Reaper) Running() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.running))
}

// serveForks keeps its thread, since the kernel sends the parent-death signal when the thread that forked ends.
func (r *Reaper) serveForks() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		select {
		case fork := <-r.forks:
			fork()
		case <-r.closed:
			return
		}
	}
}

// start runs fork, which sets p.PID, and registers the child.
func (r *Reaper) start(p *Process, fork func() error) error {
	p.mu = &r.mu
	p.reap = func() { r.reapOne(p.PID) }
	r.mu.Lock()
	r.inFlight++
	r.mu.Unlock()

	forked := make(chan error, 1)
	select {
	case r.forks <- func() { forked <- fork() }:
	case <-r.closed:
		forked <- errors.New("the reaper is closed")
	}
	err := <-forked

	r.mu.Lock()
	defer r.mu.Unlock()
	if exit, ended := r.early[p.PID]; err == nil && ended {
		delete(r.early, p.PID)
		p.finish(exit)
	} else if err == nil {
		r.running[p.PID] = p
	}
	r.inFlight--
	if r.inFlight == 0 {
		clear(r.early)
	}
	return err
}

func (r *Reaper) reapAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resting && r.inFlight == 0 {
		for pid := range r.running {
			r.reapOne(pid)
		}
		return
	}
	for r.reapOne(-1) {
	}
}

// reapOne takes one piece of news from wait4, and reports whether there was any.
func (r *Reaper) reapOne(pid int) bool {
	exit, err := poll(pid)
	switch p := r.running[exit.PID]; {
	case err != nil || exit.PID == 0:
		return false
	case exit.Status.Stopped(): // under ptrace
	case p != nil:
		delete(r.running, exit.PID)
		p.finish(exit)
	case r.inFlight > 0:
		r.early[exit.PID] = exit
	}
	return true
}
