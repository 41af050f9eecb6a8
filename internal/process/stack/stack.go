// Package stack reads the stacks of running ranks from outside, and merges them so that the odd one stands out.
// It knows Python, Go and any compiled code, and needs nothing inside the rank.
//
// A thread that sleeps in the kernel is read as it lies. Only one that runs, or whose system call the kernel
// resumes unnoticed, is ever stopped, and only while its stack is copied.
package stack

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/process/stack/native"
	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// Stack is one thread or goroutine.
type Stack struct {
	Rank      int    `json:"rank"`
	Role      Role   `json:"role"`
	PID       int    `json:"pid"`
	Thread    int    `json:"thread,omitempty"` // 0 for a parked goroutine
	Goroutine int    `json:"goroutine,omitempty"`
	Name      string `json:"name,omitempty"` // as ps shows it

	State   State  `json:"state"`
	Syscall string `json:"syscall,omitempty"`
	Wchan   string `json:"wchan,omitempty"` // the kernel function in which it sleeps

	Frames    []Frame   `json:"frames,omitempty"`    // innermost first
	Truncated bool      `json:"truncated,omitempty"` // the outer frames could not be found
	Wrappers  []Wrapper `json:"wrappers,omitempty"`  // what leads from the rank's first process to this one
	Problem   string    `json:"problem,omitempty"`   // why frames are missing, with the remedy
}

// Role is a stack's part in its rank.
type Role string

// A rank has one Main stack: that of its real process's main thread or main goroutine.
const (
	Main   Role = "main"
	Thread Role = "thread" // another thread or goroutine of that process
	Child  Role = "child"  // of a process that descends from it
)

// State is what a thread is doing.
type State string

// The states.
const (
	Running         State = "running"
	Sleeping        State = "sleeping"
	Uninterruptible State = "uninterruptible" // as a rule, waiting for a disk, a file server or a driver
	Stopped         State = "stopped"         // by a signal
	Traced          State = "traced"          // held by a debugger
	Exited          State = "exited"
)

// Frame is one call. Whatever is unknown is empty.
type Frame struct {
	Language Language `json:"language"`
	Function string   `json:"function,omitempty"`
	File     string   `json:"file,omitempty"`
	Line     int      `json:"line,omitempty"`
	Module   string   `json:"module,omitempty"`  // the program or library
	Address  uint64   `json:"address,omitempty"` // in Module, for addr2line; 0 for an inlined call

	// Interpreter marks a native frame of the Python interpreter itself.
	Interpreter bool `json:"interpreter,omitempty"`
}

// Language is the kind of code that a frame runs.
type Language string

// The languages.
const (
	Native Language = "native"
	Python Language = "python"
	Go     Language = "go"
)

// Wrapper is a process that only waits for the one that does the rank's work.
type Wrapper struct {
	PID   int    `json:"pid"`
	Name  string `json:"name"`
	Place *Frame `json:"place,omitempty"` // if it is a Python script
}

// Options widens a capture beyond each rank's [Main] stack.
type Options struct {
	Threads  bool `json:"threads,omitempty"`
	Children bool `json:"children,omitempty"`
}

// TimeLimit bounds a capture, since even reading a process's memory can block for good.
const TimeLimit = 10 * time.Second

// maxReaders bounds the threads that a capture takes. It is far above the cores that it needs,
// since on a busy machine each reader waits for its rank to be scheduled.
const maxReaders = 32

// capturing makes captures take turns, as a thread can have only one tracer.
var capturing sync.Mutex

// Capture reads the stacks of processes, given by rank, and returns them in the order of their ranks.
// Each rank gets a [Main] stack, with a Problem if it could not be read before ctx ended or 10 s passed.
//
// Call it in an ancestor of the ranks, and not in a child started for the purpose: under Yama's usual setting only
// an ancestor may trace. It makes no wait call, so the caller may reap with wait4(-1) meanwhile, if it ignores
// reports of stops and of IDs that it does not know. It ends threads of this process, so children that have
// a parent-death signal must be started from a thread that stays locked.
func Capture(ctx context.Context, pids map[int]int, options Options) []Stack {
	capturing.Lock()
	defer capturing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, TimeLimit)
	defer cancel()

	c := &capture{Options: options, ctx: ctx, children: sync.OnceValue(tracee.Children), stacks: map[int][]Stack{}}
	var readers sync.WaitGroup
	turns := make(chan struct{}, maxReaders)
	for rank, pid := range pids {
		c.publish(rank, unread(pid))
		readers.Go(func() {
			turns <- struct{}{}
			c.readRank(rank, pid)
			<-turns
		})
	}
	done := make(chan struct{})
	go func() {
		readers.Wait()
		c.libraries.Close()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var stacks []Stack
	for _, rank := range slices.Sorted(maps.Keys(c.stacks)) {
		stacks = append(stacks, c.stacks[rank]...)
	}
	return stacks
}

type capture struct {
	Options
	ctx       context.Context
	libraries native.Libraries
	children  func() map[int][]tracee.Status

	mu     sync.Mutex
	stacks map[int][]Stack
}

// publish adds a stack to the result. A main stack replaces the one before it, so that a reader which blocks
// leaves behind what it knew.
func (c *capture) publish(rank int, stack Stack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stack.Rank = rank
	if stack.Role == Main {
		c.stacks[rank] = nil
	}
	c.stacks[rank] = append(c.stacks[rank], stack)
}

// unread is what stands for a process until it has been read.
func unread(pid int) Stack {
	stack := fromProc(pid, pid)
	stack.Role = Main
	stack.Problem = cmp.Or(stack.Problem,
		"it could not be read in time; a driver or a file server may be holding its memory or its files")
	return stack
}

func (c *capture) readRank(rank, pid int) {
	var wrappers []Wrapper
	for c.ctx.Err() == nil {
		p := c.open(pid)
		main := p.mainStack()
		main.Role, main.Wrappers = Main, wrappers
		child, wraps := c.wrapped(p, main)
		if !wraps {
			c.publish(rank, main)
			c.readOthers(rank, p, Thread)
			return
		}
		wrapper := Wrapper{PID: pid, Name: main.Name}
		if place, found := main.Place(); found && place.Language == Python {
			wrapper.Place = &place
		}
		pid, wrappers = child, append(wrappers, wrapper)
		c.publish(rank, unread(pid))
	}
}

// readOthers adds the other threads and the descendants of a process, as far as the options ask for them.
func (c *capture) readOthers(rank int, p *process, role Role) {
	if c.Threads {
		for stack := range p.otherStacks {
			stack.Role = role
			c.publish(rank, stack)
		}
	}
	if !c.Children || len(p.threads) == 0 {
		return
	}
	for _, status := range c.children()[p.pid] {
		if c.ctx.Err() != nil {
			return
		}
		child := c.open(status.ID)
		stack := child.mainStack()
		stack.Role = Child
		c.publish(rank, stack)
		c.readOthers(rank, child, Child)
	}
}
