// Package launcher starts a job's ranks on one machine or on many, watches them
// and leaves nothing behind.
//
// Its functions take over the process: its signals, its standard streams and
// its orphaned descendants. They start the agent by running the same executable
// with [KeeperCommand] and [NodeAgentCommand], which must lead to [RunKeeper] and [RunNodeAgent].
package launcher

import (
	"context"
	"io"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/agent"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/coordinator"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// NodeAgentCommand is the first argument of the process that runs a node's ranks.
const NodeAgentCommand = spawn.Command

// KeeperCommand is the first argument of that process's parent, which cleans up after it.
const KeeperCommand = spawn.KeeperCommand

// readerPatience is how long a job that is wanted gone waits for the reader of its output.
const readerPatience = time.Second

// Run runs a job to its end, and prints the summary if it fails. The error then
// has the exit code and no message. Cancelling ctx stops the job as SIGTERM would.
func Run(ctx context.Context, spec job.Spec) error {
	if spec.DryRun {
		return preview(ctx, &spec)
	}
	watcher := signals.Watch(spec.Failure.StopSignals)
	console := output.NewConsole()
	restoreTerminal := console.SaveTerminal()
	log := newLogger(console, spec.Output)

	var nodes nodeset.Fleet
	var upstream io.ReadWriteCloser
	opening, cancel := context.WithCancel(ctx)
	defer cancel()
	result := watcher.Interruptible(cancel, func() error {
		opened, stream, err := open(opening, &spec, log)
		if err == nil {
			nodes, upstream = opened, stream
		}
		return err
	})
	var patience time.Duration // with the output's reader; 0 is without limit
	switch {
	case result == nil && nodes != nil:
		var hurried bool
		hurried, result = coordinator.Run(ctx, coordinator.Config{Spec: &spec, Fleet: nodes, Console: console, Signals: watcher, Log: log})
		if hurried {
			patience = readerPatience
		}
	case result == nil && upstream != nil:
		result = agent.Guard(ctx, upstream, watcher, &agent.Own{Spec: &spec, Console: console, Log: log})
		if watcher.Stopping() {
			patience = max(spec.Failure.Grace, readerPatience)
		}
	case nodes != nil: // a signal came as it was opened
		_ = nodes.Close()
	}

	if err := flush(console, watcher, patience); result == nil {
		result = err
	}
	if result == nil {
		return nil
	}
	restoreTerminal()
	if result.Error() != "" {
		log.Error().Msg(result.Error())
		if patience > 0 || watcher.Stopping() {
			patience = readerPatience
		}
		_ = flush(console, watcher, patience) // there is nowhere left to report to
	}
	if job.ExitCode(result) == 0 {
		return nil
	}
	return job.Exit(job.ExitCode(result))
}

// flush waits for the reader of gorun's output, and returns an error if some of it is lost.
func flush(console *output.Console, watcher *signals.Watcher, patience time.Duration) error {
	var overdue <-chan time.Time
	if patience > 0 {
		overdue = time.After(patience)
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
		case received := <-watcher.C:
			switch action, number := watcher.Classify(received); action {
			case signals.Stop, signals.Kill:
				return signals.Error(number)
			case signals.Suspend:
				signals.Sleep()
			}
		}
	}
}

// RunAgent serves the coordinator at the other end of stream, which has started
// this process on another node. It returns when nothing of the job is left here.
func RunAgent(ctx context.Context, stream io.ReadWriteCloser) error {
	return agent.Guard(ctx, stream, signals.Watch(nil), nil)
}

// RunKeeper is the main function of a process started with [KeeperCommand] and one more argument.
func RunKeeper(argument string) error { return agent.Keep(argument) }

// RunNodeAgent is the main function of a process started with [NodeAgentCommand] and one more argument.
func RunNodeAgent(ctx context.Context, argument string) error { return agent.Serve(ctx, argument) }
