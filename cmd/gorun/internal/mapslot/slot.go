// Package mapslot is a rank of gorun map: it asks for tasks, and runs one at a time.
package mapslot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// varLine tells a task the number of its line.
	varLine = "GORUN_LINE"
	// chunk is how much output is sent on before its task has ended.
	chunk = 256 << 10
)

type slot struct {
	agent *agentapi.Client
	rank  int
	path  string
	args  []string
	// environ is that of all tasks.
	environ []string
	// stopped ends, with the slot's result, when a signal has told the job to end.
	stopped context.Context

	// output guards what the task has written and the coordinator has yet to get, by descriptor.
	output  sync.Mutex
	written [3][]byte
	buffers [3][32 << 10]byte

	starting sync.Mutex
	task     *process.Process
}

// Run takes the arguments of [agentapi.MapSlotCommand].
func Run(ctx context.Context, args []string) error {
	if len(args) < 4 {
		return job.Usagef("%s is started by gorun itself", agentapi.MapSlotCommand)
	}
	s := &slot{path: args[2], args: args[3:]}
	s.environ = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, varLine+"=") })
	if !strings.Contains(strings.Join(s.args[1:], " "), agentapi.Placeholder) {
		s.args = append(s.args, agentapi.Placeholder)
	}
	s.passSignals(ctx)
	var err error
	if s.rank, err = strconv.Atoi(args[1]); err != nil {
		return err
	}
	if s.agent, err = agentapi.Dial(ctx, args[0], nil); err != nil {
		return err
	}
	defer s.agent.Close()
	for outcome := (agentapi.TaskReport{}); ; {
		task, input, err := s.report(s.stopped, outcome)
		if err == nil && task.Line != 0 {
			outcome, err = s.run(task.Line, string(input))
		}
		if s.stopped.Err() != nil { // whatever the task's code is, it may not have done its work
			return context.Cause(s.stopped)
		} else if err != nil || task.Line == 0 {
			return err
		}
	}
}

// passSignals sends the job's signals on to the running task, which has a session of its own.
func (s *slot) passSignals(ctx context.Context) {
	var stop context.CancelCauseFunc
	s.stopped, stop = context.WithCancelCause(ctx)
	received := make(chan os.Signal, 8)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(received, syscall.SIGHUP)
	}
	go func() {
		for got := range received {
			number := got.(syscall.Signal)
			ends := number != syscall.SIGUSR1 && number != syscall.SIGUSR2
			s.starting.Lock()
			if ends {
				stop(job.Exit(job.ExitSignal + int(number)))
			}
			if s.task != nil && ends {
				s.task.SignalGroup(number)
			} else if s.task != nil {
				s.task.Signal(number)
			}
			s.starting.Unlock()
		}
	}()
}

// report sends what has been written. Its caller holds output, or no task runs.
func (s *slot) report(ctx context.Context, report agentapi.TaskReport) (task agentapi.Task, input []byte, err error) {
	report.Rank, report.Stdout = s.rank, len(s.written[1])
	reply, err := s.agent.Call(ctx, agentapi.TypeTask.Frame(report), append(s.written[1], s.written[2]...), &task)
	s.written[1], s.written[2] = s.written[1][:0], s.written[2][:0]
	return task, reply.Payload, err
}

// run returns once the task has ended and its output is closed, so that a filter behind it can finish.
func (s *slot) run(line int, input string) (agentapi.TaskReport, error) {
	args := slices.Clone(s.args)
	for i := 1; i < len(args); i++ {
		args[i] = strings.ReplaceAll(args[i], agentapi.Placeholder, input)
	}
	command := process.Command{
		Path: s.path, Args: args, Env: append(s.environ, varLine+"="+strconv.Itoa(line)), Files: make([]*os.File, 3),
	}
	collected := make(chan error, 2)
	for fd := 1; fd <= 2; fd++ {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return agentapi.TaskReport{}, err
		}
		command.Files[fd] = theirs
		go func() { collected <- s.collect(fd, ours) }()
	}
	began := time.Now()
	task, err := s.start(command)
	_ = errors.Join(command.Files[1].Close(), command.Files[2].Close()) // never written through
	var outcome agentapi.TaskReport
	if err != nil {
		outcome = agentapi.TaskReport{Code: job.ExitNotExecutable, How: fmt.Sprintf("could not start (%v)", err)}
	} else if exit := task.Wait(); exit.Code() != 0 {
		outcome = agentapi.TaskReport{Code: exit.Code(), How: exit.String()}
	}
	for range 2 {
		select {
		case err := <-collected:
			if err != nil {
				return outcome, err
			}
		case <-s.stopped.Done(): // the agent ends what the task has left
			return outcome, nil
		}
	}
	outcome.Elapsed = time.Since(began)
	return outcome, nil
}

func (s *slot) start(command process.Command) (_ *process.Process, err error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	if err := s.stopped.Err(); err != nil {
		return nil, err
	}
	s.task, err = process.StartProgram(command)
	return s.task, err
}

// collect reads one of the task's streams to its end, even if the output can go nowhere.
func (s *slot) collect(fd int, pipe *os.File) (failure error) {
	defer pipe.Close()
	for {
		n, err := pipe.Read(s.buffers[fd][:])
		if errors.Is(err, io.EOF) {
			return failure
		} else if err != nil {
			return err
		}
		s.output.Lock()
		s.written[fd] = append(s.written[fd], s.buffers[fd][:n]...)
		if len(s.written[1])+len(s.written[2]) >= chunk {
			_, _, err = s.report(s.stopped, agentapi.TaskReport{Partial: true})
			failure = cmp.Or(failure, err)
		}
		s.output.Unlock()
	}
}
