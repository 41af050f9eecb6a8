package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/agent"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/coordinator"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// readerTimeout is how long an interrupted job waits for the reader of its output.
const readerTimeout = time.Second

// Result is how a job ended, as --report writes it.
type Result = job.Result

// ExitError is the error of a job that was started and did not succeed.
type ExitError struct {
	// Code is what gorun exits with: the failed rank's code, or one of package job's.
	Code int
	// Rank is the rank that the failure is put down to, or -1. Host is that rank's host, else a host that was lost.
	Rank int
	Host string
	// Interrupted says that a signal, the time limit or the context ended the job.
	Interrupted bool
	// Err's text is the summary that gorun prints. It wraps the cause of a cancelled context.
	Err error
}

func (e *ExitError) Error() string { return fmt.Sprint(e.Err) }
func (e *ExitError) Unwrap() error { return e.Err }

// Running is a job that has been started. Its methods may be called concurrently.
type Running struct {
	watcher *signals.Watcher
	done    chan struct{}
	// These are final once done is closed.
	result      *Result
	err         error
	interrupted bool
}

// Start starts the job, and does not wait for its nodes or ranks. Cancelling ctx stops the job as SIGTERM would.
func (j *Job) Start(ctx context.Context) (*Running, error) {
	spec, parent, err := j.prepare()
	if err != nil {
		return nil, err
	}
	if spec.DryRun {
		return nil, job.Usagef("the job is a dry run: call Plan")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	files, err := openStreams(j.Stdin, j.Stdout, j.Stderr, cancel)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	parent.Stdin, parent.Stderr = files.stdin, files.stderr
	return start(ctx, spec.Failure.StopSignals, func(r *Running) error {
		defer cancel(nil)
		err := r.run(ctx, spec, parent, output.NewConsole(files.stdout, files.stderr))
		return cmp.Or(err, files.close())
	}), nil
}

func start(ctx context.Context, extraStops []int, run func(*Running) error) *Running {
	r := &Running{result: &Result{Started: time.Now()}, done: make(chan struct{})}
	r.watcher = signals.NewWatcher(extraStops, ctx.Done(), r.done)
	go func() {
		defer close(r.done)
		err := run(r)
		r.result.ExitCode = job.ExitCode(err)
		if err != nil {
			r.err = r.exitError(err)
		}
	}()
	return r
}

// Wait returns once nothing of the job is left and its output is written. The Result is never nil, but it lists
// ranks only if they were placed and this program coordinates them. The error is nil or an [*ExitError].
func (r *Running) Wait() (*Result, error) {
	<-r.done
	return r.result, r.err
}

// Signal does what gorun does when it gets a signal. SIGINT, SIGTERM, SIGHUP and SIGQUIT are passed on and end the
// job after its grace period; SIGKILL, or a later SIGINT, ends it at once. SIGTSTP suspends the ranks and the
// time limits until the next signal, such as SIGCONT. SIGWINCH passes on the terminal's size. Any other goes to
// every rank. After the job's end, Signal returns [os.ErrProcessDone].
func (r *Running) Signal(signal os.Signal) error {
	number, ok := signal.(syscall.Signal)
	if !ok {
		return fmt.Errorf("launcher: %v is not a signal of this system", signal)
	}
	return r.watcher.Send(number)
}

func (r *Running) run(ctx context.Context, spec *job.Spec, parent spawn.Options, console *output.Console) error {
	if spec.Output.Fold {
		console.Fold()
	}
	log := newLogger(console, spec.Output)
	timeout := readerTimeout
	var choice cluster.Choice
	release := func() {}
	err := r.watcher.Interruptible(func() {}, func() (err error) {
		if choice, err = cluster.Choose(*spec); err != nil {
			return err
		}
		release = choice.TakeSlots()
		log.Debug().Msgf("agents: %v", choice)
		if warning := choice.Warning(); warning != "" {
			log.Warn().Msg(warning)
		}
		parent, err = choice.Prepare(parent)
		return err
	})
	for again := err == nil; again; {
		own := &agent.Own{Spec: &choice.Spec, Console: console, Log: log}
		var guarded bool
		if guarded, err = r.takePart(ctx, choice, parent, own); guarded {
			timeout = max(spec.Failure.Grace, readerTimeout)
		}
		cutOff := guarded && !own.Dismissed && job.ExitCode(err) == job.ExitInternal ||
			errors.Is(err, nodeset.ErrDeposed)
		if again = cutOff && choice.Durable() && !r.watcher.Stopping() && ctx.Err() == nil; again {
			log.Warn().Msgf("%v; joining the job again", err)
		}
	}
	choice.Close()
	release()
	r.interrupted = r.interrupted || r.watcher.Stopping() || ctx.Err() != nil
	if err != nil && job.ExitCode(err) == 0 { // such as MPI_Abort with 0
		log.Error().Msg(err.Error())
		err = nil
	} else if err != nil {
		console.EndLine() // the caller's summary begins one
	}
	return cmp.Or(err, r.flush(ctx, console, timeout))
}

// takePart coordinates the job, or guards this node's agent for another coordinator, for as long as that one lasts.
func (r *Running) takePart(
	ctx context.Context, choice cluster.Choice, parent spawn.Options, own *agent.Own,
) (guarded bool, err error) {
	var nodes nodeset.Fleet
	var upstream io.ReadWriteCloser // leads to the coordinator, if that is another program
	opening, cancel := context.WithCancel(ctx)
	defer cancel()
	err = r.watcher.Interruptible(cancel, func() error {
		opened, stream, err := choice.Open(opening, parent, own.Log)
		if err == nil {
			nodes, upstream = opened, stream
		}
		return err
	})
	switch {
	case err == nil && nodes != nil:
		r.result, r.interrupted, err = coordinator.Run(ctx, coordinator.Config{
			Spec: own.Spec, Fleet: nodes, Stdin: parent.Stdin, Console: own.Console, Signals: r.watcher, Log: own.Log,
		})
	case err == nil:
		return true, agent.Guard(ctx, parent, upstream, r.watcher, own)
	case nodes != nil: // a signal came as it was opened
		_ = nodes.Close()
	case upstream != nil:
		_ = upstream.Close()
	}
	return false, err
}

// flush waits for the output's reader, within timeout if the job was interrupted. The error says that some is lost.
func (r *Running) flush(ctx context.Context, console *output.Console, timeout time.Duration) error {
	var overdue <-chan time.Time
	cancelled := ctx.Done()
	if r.interrupted {
		overdue, cancelled = time.After(timeout), nil
	}
	for flushed := console.Flushed(); ; {
		select {
		case <-flushed:
			select {
			case err := <-console.Failed():
				return err
			default:
				return nil
			}
		case <-overdue:
			return job.Errorf(job.ExitInternal, "the output's reader has stalled")
		case <-cancelled:
			r.interrupted, overdue, cancelled = true, time.After(timeout), nil
		case received := <-r.watcher.C:
			if err := r.watcher.Idle(received); err != nil {
				r.interrupted = true
				return err
			}
		}
	}
}

func (r *Running) exitError(err error) *ExitError {
	exit := &ExitError{Code: job.ExitCode(err), Rank: -1, Interrupted: r.interrupted, Err: err}
	ranks := r.result.Ranks
	if failed := r.result.FailedRank; failed != nil {
		exit.Rank, exit.Host = *failed, ranks[*failed].Host
	} else if i := slices.IndexFunc(ranks, func(r job.RankResult) bool { return r.Outcome == job.RankLost }); i >= 0 {
		exit.Host = ranks[i].Host
	}
	return exit
}

// newLogger returns the launcher's own log. Each entry reads "gorun: message
// key=value", and a verbose log also gives the time since the start.
func newLogger(out io.Writer, settings job.Output) zerolog.Logger {
	level, began := zerolog.WarnLevel, time.Now()
	prefix := func(any) string { return "gorun:" }
	switch {
	case settings.Verbose:
		level = zerolog.DebugLevel
		prefix = func(any) string { return fmt.Sprintf("gorun: [%.4fs]", time.Since(began).Seconds()) }
	case settings.Quiet:
		level = zerolog.ErrorLevel
	}
	return zerolog.New(zerolog.ConsoleWriter{
		Out: out, NoColor: true, FormatLevel: prefix,
		PartsOrder: []string{zerolog.LevelFieldName, zerolog.MessageFieldName},
	}).Level(level)
}
