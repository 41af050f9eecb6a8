package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// rank is one rank's life. The attempt's lock guards process, stopped and signalled.
type rank struct {
	number int
	launch *jobplan.Launch
	output *output.Rank
	// keyboard is the writing end of its input under --stdin attach.
	keyboard *os.File
	// errorFile is where torch's @record writes. It is scratch unless launch names it.
	errorFile string
	// descriptors lists those above 2 that it was given.
	descriptors []int

	began   time.Time
	settled chan struct{} // closed once the rank has started, or never will
	process *process.Process
	// stopped says that the rank's end is gorun's doing, and signalled that its group got the stop signal.
	stopped, signalled bool
	exit               process.Exit
}

// startRank starts a rank, unless the attempt has failed or been stopped by now.
func (t *attempt) startRank(r *rank) {
	t.mu.Lock()
	wanted := t.stopSignal == 0 && !t.failed.Load()
	t.mu.Unlock()
	var child *process.Process
	if wanted {
		var err error
		if child, err = t.spawn(r); err != nil {
			t.fail(explainStart(r, err))
		}
	}
	defer close(r.settled)

	t.mu.Lock()
	r.process, r.stopped = child, child == nil
	if child != nil && t.stopSignal != 0 { // the stop came during the fork
		r.signalled = child.SignalGroup(t.stopSignal)
		r.stopped = r.signalled
	}
	t.mu.Unlock()
	if child == nil {
		t.exits.Put(r)
	} else {
		t.services.RankStarted(r.number, child.PID)
	}
}

// reportExit runs in the order of the exits.
func (t *attempt) reportExit(r *rank) {
	<-r.settled
	t.mu.Lock()
	exited := nodeproto.Exited{Rank: r.number, Exit: r.exit, Stopped: r.stopped}
	t.mu.Unlock()
	how := "was not started"
	if r.process != nil {
		how, exited.Elapsed = r.exit.String(), r.exit.Time.Sub(r.began)
	}
	if exited.Failed() && t.spec.Failure.Inspect != "off" {
		exited.Symptom = symptomOf(r.output.Tail())
	}
	if t.services != nil {
		t.services.RankExited(r.number, how)
	}
	t.agent.peer.Send(nodeproto.TypeExited.Frame(exited))
}

// spawn makes the files of a rank and forks it.
func (t *attempt) spawn(r *rank) (*process.Process, error) {
	launch := r.launch
	if launch.ErrorFile != "" {
		if err := os.MkdirAll(filepath.Dir(launch.ErrorFile), 0o777); err != nil {
			return nil, fmt.Errorf("cannot make the log folder: %w", err)
		}
	}
	var stdin *os.File
	if t.spec.Output.Reads(r.number) {
		stdin = t.stdin
	} else if t.spec.Output.Stdin == job.StdinAttach {
		var err error
		if stdin, err = t.openKeyboard(r); err != nil {
			return nil, err
		}
		defer stdin.Close()
	}
	variables, files, err := t.services.Prepare(r.number)
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, file := range files {
			_ = file.Close() // the rank has its copy; some entries are nil
		}
	}()
	if woken, err := t.wake(r, stdin, variables, files); woken != nil || err != nil {
		return woken, err
	}
	if r.output, err = t.collector.Add(launch, stdin != nil); err != nil {
		return nil, err
	}
	defer r.output.Release()
	launch.Setenv(variables...)
	if r.number < t.start.Plan.Size { // one that is spawned has no socket for them
		launch.Env = t.services.AddProbes(launch.Env)
	}
	command := process.Command{
		Path: launch.Path, Args: launch.Args, Env: launch.Env, Dir: launch.Dir, CPUs: launch.CPUs, Reaper: t.reaper,
		Memory: memoryPolicy(t.spec.Layout.Memory),
		Files:  append([]*os.File{stdin, r.output.Stdout, r.output.Stderr}, files...),
		OnExit: func(exit process.Exit) { r.exit = exit; t.exits.Put(r) },
	}
	launch.Env = nil // the bulk of an agent's memory otherwise
	r.began = time.Now()
	return process.StartProgram(command)
}

func memoryPolicy(memory job.Memory) process.MemoryPolicy {
	modes := map[job.MemoryPolicy]int{
		job.MemoryLocal: unix.MPOL_LOCAL, job.MemoryBind: unix.MPOL_BIND, job.MemoryInterleave: unix.MPOL_INTERLEAVE,
	}
	return process.MemoryPolicy{Mode: modes[memory.Policy], Nodes: memory.Nodes}
}

// explainStart adds the exit code and the remedy to the reason why a rank did not start.
func explainStart(r *rank, err error) error {
	code, remedy := job.ExitCode(err), ""
	failed, isPath := errors.AsType[*os.PathError](err)
	switch executing := isPath && failed.Op == "start"; {
	case errors.Is(err, syscall.EMFILE):
		remedy = "raise the limit on open files (ulimit -Hn), or run fewer ranks"
	case executing && errors.Is(err, syscall.EAGAIN):
		remedy = "raise the limit on processes (ulimit -u, or the cgroup's pids.max), or run fewer ranks"
	case executing && errors.Is(err, syscall.ENOENT):
		code, remedy = job.ExitNotExecutable, "the interpreter or loader that it names is missing"
	case executing && errors.Is(err, syscall.ENOEXEC):
		code, remedy = job.ExitNotExecutable, "it was not built for this kind of machine"
	case executing && errors.Is(err, syscall.E2BIG):
		code, remedy = job.ExitNotExecutable, "shorten the arguments or the environment"
	case executing && (errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.ETXTBSY)):
		code = job.ExitNotExecutable
	}
	if remedy != "" {
		return job.Errorf(code, "rank %d: %w: %s", r.number, err, remedy)
	}
	return job.Errorf(code, "rank %d: %w", r.number, err)
}

// pluginOutput returns where the plugin of a rank prints.
func (t *attempt) pluginOutput(number int) io.Writer {
	return t.collector.Helper(t.rank(number).launch)
}
