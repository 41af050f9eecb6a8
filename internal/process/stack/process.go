package stack

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/process/stack/cpython"
	"github.com/gorun-hpc/gorun/internal/process/stack/native"
	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// process reads the stacks of one process.
type process struct {
	ctx     context.Context
	pid     int
	threads []tracee.Status // the main thread is first, unless it has ended before the others

	code       *native.Process // nil if the process cannot be read
	goroutines []native.Goroutine
	python     *cpython.Runtime
	pythonPath string // the file that holds the interpreter
	problem    string
}

func (c *capture) open(pid int) (p *process) {
	p = &process{ctx: c.ctx, pid: pid, threads: tracee.Threads(pid)}
	if len(p.threads) == 0 {
		return p
	}
	defer survive(&p.problem)
	code, err := c.libraries.Open(p.threads[0].ID)
	if err != nil {
		p.problem = tracee.Explain(p.threads[0].ID, err)
		return p
	}
	p.code = code
	p.goroutines = code.Goroutines(c.Threads)
	path, symbol := code.Exporter(cpython.RuntimeSymbol, "libpython")
	if symbol != nil {
		p.pythonPath = path
		if p.python, err = cpython.Open(code.Memory, symbol); err != nil {
			p.problem = err.Error()
		}
	}
	return p
}

// survive keeps a damaged file, on which the parsers may panic, from ending the caller and so the job.
func survive(problem *string) {
	if cause := recover(); cause != nil {
		*problem = fmt.Sprint("its program or one of its libraries could not be parsed: ", cause)
	}
}

func (p *process) mainStack() Stack {
	switch {
	case len(p.threads) == 0:
		return fromProc(p.pid, p.pid)
	case len(p.goroutines) > 0:
		return p.goroutineStack(p.goroutines[0])
	default:
		return p.threadStack(p.threads[0])
	}
}

// otherStacks yields the other threads or, for a Go program, the other goroutines that are not the runtime's own.
func (p *process) otherStacks(yield func(Stack) bool) {
	for i := 1; i < len(p.goroutines) && p.ctx.Err() == nil; i++ {
		stack := p.goroutineStack(p.goroutines[i])
		inProgram := func(f Frame) bool { return f.Language == Go && !strings.HasPrefix(f.Function, "runtime.") }
		if slices.ContainsFunc(stack.Frames, inProgram) && !yield(stack) {
			return
		}
	}
	for i := 1; len(p.goroutines) == 0 && i < len(p.threads) && p.ctx.Err() == nil; i++ {
		if stack := p.threadStack(p.threads[i]); stack.State != Exited && !yield(stack) {
			return
		}
	}
}

// fromProc returns what /proc tells of a thread.
func fromProc(pid, tid int) Stack {
	stack := Stack{PID: pid, Thread: tid, State: Sleeping}
	status, err := tracee.ReadStatus(tid)
	if err != nil || status.Ended() {
		stack.State, stack.Problem = Exited, "it has exited"
		return stack
	}
	stack.Name, stack.Wchan = status.Name, tracee.Wchan(tid)
	switch status.State {
	case 'R':
		stack.State = Running
	case 'D':
		stack.State = Uninterruptible
	case 'T':
		stack.State = Stopped
	case 't':
		stack.State = Traced
	}
	return stack
}

func (p *process) threadStack(thread tracee.Status) (stack Stack) {
	stack = fromProc(p.pid, thread.ID)
	stack.Problem = p.problem
	if p.code == nil {
		return stack
	}
	defer survive(&stack.Problem)
	var trace native.Trace
	var python []cpython.Frame
	var evaluator uint64
	p.observe(&stack, func(t native.Trace) {
		trace = t
		if p.python != nil {
			low, high := p.code.Extent(t)
			python, evaluator = p.python.Frames(cpython.Thread{ID: thread.InnerID, StackLow: low, StackHigh: high})
		}
	})
	if len(python) > 0 {
		trace = trace.Above(evaluator)
	}
	stack.Frames = p.describe(trace)
	for _, f := range python {
		stack.Frames = append(stack.Frames, Frame{Language: Python, Function: f.Function, File: f.File, Line: f.Line})
	}
	stack.Truncated = len(python) == 0 && len(stack.Frames) > 0 && !trace.Complete()
	return stack
}

// goroutineStack tries again if the goroutine moves while it is read, which stopping one thread cannot prevent.
func (p *process) goroutineStack(g native.Goroutine) (stack Stack) {
	defer survive(&stack.Problem)
	var trace native.Trace
	for try := 0; try < 20 && !trace.Complete() && stack.Problem == ""; try++ {
		p.code.Memory.Forget()
		seat := p.code.Seat(g)
		if seat.Thread == 0 {
			stack = Stack{PID: p.pid, State: Sleeping}
			if state := fromProc(p.pid, p.threads[0].ID).State; state == Stopped || state == Traced {
				stack.State = state
			}
			trace = p.code.UnwindGoroutine(seat, native.Trace{})
			p.code.Memory.Forget()
			if p.code.Seat(g) != seat {
				trace = native.Trace{}
			}
			continue
		}
		threads := tracee.Threads(p.pid)
		i := slices.IndexFunc(threads, func(s tracee.Status) bool { return s.InnerID == seat.Thread })
		if i < 0 {
			continue
		}
		stack = fromProc(p.pid, threads[i].ID)
		p.observe(&stack, func(thread native.Trace) {
			trace = native.Trace{}
			if current := p.code.Seat(g); current.Thread == seat.Thread {
				trace = p.code.UnwindGoroutine(current, thread)
			}
		})
	}
	stack.PID, stack.Goroutine, stack.Name = p.pid, g.ID, p.threads[0].Name
	stack.Frames = p.describe(trace)
	stack.Truncated = len(stack.Frames) > 0 && !trace.Complete()
	if len(stack.Frames) == 0 && stack.Problem == "" {
		stack.State, stack.Problem = Running, "the goroutine moved whenever it was read"
	}
	return stack
}

func (p *process) describe(trace native.Trace) []Frame {
	var frames []Frame
	for _, f := range p.code.Describe(trace) {
		frame := Frame{
			Language: Native, Function: f.Function, File: f.File, Line: f.Line, Module: f.Module, Address: f.Address,
			Interpreter: f.Module != "" && f.Module == p.pythonPath,
		}
		if f.Go {
			frame.Language = Go
		}
		frames = append(frames, frame)
	}
	return frames
}

// observe calls read with the native trace of a stack's thread, and fills in its system call or problem.
// It may call read several times, and during the last call the thread stood still.
func (p *process) observe(stack *Stack, read func(native.Trace)) {
	const tries = 4
	tid := stack.Thread
	stop := func() error {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		return tracee.Stop(tid, func(registers tracee.Registers) {
			p.code.Memory.Forget()
			read(p.code.Unwind(registers))
		})
	}
	for try := 1; try <= tries; try++ {
		before, err := tracee.ReadWait(tid)
		if err != nil {
			break
		}
		stack.Syscall = before.Call.String()
		if before.Running { // perhaps only between two sleeps
			time.Sleep(time.Millisecond)
			continue
		}
		p.code.Memory.Forget()
		trace := p.code.Unwind(before.Registers())
		if !trace.Complete() && before.SafeToStop() && stop() == nil {
			return
		}
		read(p.code.Search(trace))
		// A long transfer wakes its thread again and again within one call, and a stop would cut it short.
		after, err := tracee.ReadWait(tid)
		sameCall := after.Call == before.Call && after.SP == before.SP && after.PC == before.PC
		if err == nil && (after == before || try > 1 && sameCall && !before.SafeToStop()) {
			return
		}
	}
	if err := stop(); err != nil {
		stack.Problem = tracee.Explain(tid, err)
		p.code.Memory.Forget()
		read(native.Trace{})
	}
}
