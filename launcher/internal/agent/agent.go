// Package agent runs a node's ranks for a coordinator.
//
// Three processes take part, each in a session of its own:
//
//	gorun           the coordinator, or [Guard] on its behalf on another node
//	└─ job-keeper   [Keep]
//	   └─ agent     [Serve], the parent of ranks and plugins
//
// All three are subreapers, and any one of them kills all descendants if the others die.
//
// The agent runs one attempt at a time. attempt.go sets it up, rank.go starts each rank and reports its exit,
// stop.go signals and ends them, and leftovers.go ends what outlives them. filters.go tells what must end last.
// spawn.go adds the ranks of MPI_Comm_spawn.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/survey"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/internal/standby"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// killTimeout is how long killed processes get to vanish.
const killTimeout = 2 * time.Second

// agent is the state that outlasts an attempt.
type agent struct {
	peer    *nodeproto.Peer
	windows [2]output.Window
	// handling is held while a frame is handled, and guards attempt and control.
	handling sync.Mutex
	attempt  *attempt
	control  controlRelay
	copies   copies

	// surveying is held from a request until its answer is on its way, and guards the rest.
	surveying sync.Mutex
	surveyor  survey.Surveyor
	spec      *job.Spec
	found     jobplan.Survey
	// standbys is nil without --warm-restart, and nextScratch begins the names of their error files.
	standbys    *standby.Pool
	nextScratch string
}

// Serve is the life of the process that [Keep] has started, with the given argument.
func Serve(ctx context.Context, argument string) error {
	stream, err := openStream(argument)
	if err != nil {
		return err
	}
	setProcessName("gorun")
	if err := process.Adopt(); err != nil {
		return err
	}
	a := &agent{peer: nodeproto.NewPeer(stream), copies: copies{pieces: make(chan wire.Frame, 1)}}
	// A rank must not inherit a SIGINT that a shell's & has set to be ignored, so this comes before any starts.
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals.Stops()...)
	go a.reportSignals(received)

	var failure error
	ended := a.peer.Serve(nodeproto.Untimed, func(f wire.Frame) error { // the stream's end is the normal way out
		a.handling.Lock()
		defer a.handling.Unlock()
		failure = a.handle(ctx, f)
		return failure
	})
	a.handling.Lock() // for good, as a gorun that was silent may wake
	if errors.Is(ended, nodeproto.ErrSilent) {
		a.peer.Close() // or it would pass on the ranks' ends as news
		failure = fmt.Errorf("the agent on %s ends its ranks, as its gorun is stopped or stuck: %w", hostname(), ended)
	}
	if a.attempt != nil {
		a.attempt.abandon()
	}
	if left := process.Sweep(killTimeout); len(left) > 0 {
		return errors.Join(failure, errors.New(describeUnkillable(left)))
	}
	return failure
}

// openStream moves the stream to a low descriptor, since each fork copies the table up to the highest.
func openStream(argument string) (*os.File, error) {
	given, err := streamDescriptor(spawn.Command, argument)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(given), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20) // the kernel grants what it allows
	return os.NewFile(uintptr(fd), "guardian"), unix.Close(given)
}

// reportSignals leaves a signal to the agent's parent, since schedulers send it to both.
func (a *agent) reportSignals(received <-chan os.Signal) {
	for number := range received {
		a.peer.Send(nodeproto.TypeLeaving.Frame(number.(syscall.Signal)))
	}
}

func (a *agent) handle(ctx context.Context, f wire.Frame) error {
	err := wire.Router{
		nodeproto.TypeSurvey.To(func(request nodeproto.Survey) {
			a.peer.SetTimeout(request.NodeTimeout)
			if request.Timed {
				a.peer.SetTimed()
			}
			a.control.listen(request.JobID, a.peer)
			go a.survey(ctx, request)
		}),
		nodeproto.TypeControlled.To(a.control.answer),
		nodeproto.TypeStart.Handle(a.start),
		preload.TypePiece.Handle(a.copies.takePiece),
		nodeproto.TypeOutputTaken.To(a.windows[f.ID%2].Return),
	}.Dispatch(f)
	switch {
	case !errors.Is(err, wire.ErrUnknown):
		return err
	case a.attempt != nil:
		return a.attempt.handle(f)
	}
	return nil // such as a signal that came before the first start
}

func (a *agent) start(start nodeproto.Start, f wire.Frame) error {
	if err := json.Unmarshal(f.Payload, &start.Plan); err != nil {
		return fmt.Errorf("the coordinator's plan is malformed: %w", err)
	}
	a.surveying.Lock()
	defer a.surveying.Unlock()
	safeID := !strings.ContainsAny(start.Attempt.JobID, "./") // it becomes part of paths
	if a.spec == nil || start.Node < 0 || start.Node >= len(start.Plan.Nodes) || !safeID {
		return errors.New("the coordinator's start message does not fit this node")
	}
	for channel := range a.windows {
		a.windows[channel].Fit(len(start.Plan.Nodes))
	}
	a.surveyor.Spend()
	a.attempt = startAttempt(a, &start)
	return nil
}

// survey may take long, as it can start plugins, so it runs beside the receiving of frames.
func (a *agent) survey(ctx context.Context, request nodeproto.Survey) {
	a.surveying.Lock()
	defer a.surveying.Unlock()
	a.standbys.Settle()
	var err error
	if request.Version != nodeproto.Version || request.Spec == nil {
		err = fmt.Errorf("its gorun speaks protocol %d and the coordinator's %d: "+
			"install the same version on all nodes", nodeproto.Version, request.Version)
	} else if request.Spec, err = a.preload(request); err != nil {
		a.found = jobplan.Survey{Hostname: hostname()}
	} else if unhealthy := a.checkHealth(request.Spec); unhealthy != nil {
		a.peer.Send(nodeproto.TypeSurveyed.Frame(nodeproto.Surveyed{
			Survey: jobplan.Survey{Hostname: hostname()}, Unhealthy: unhealthy,
		}))
		return
	} else if request.JobID == "" && request.Spec.Preload.Any() && !request.Spec.DryRun {
		a.found = jobplan.Survey{} // only the check was wanted, and the program has yet to come
	} else if a.found, err = a.surveyor.Take(ctx, request.Spec, os.Environ()); err == nil {
		a.spec = request.Spec
		if mask := a.spec.Umask; mask != nil { // a login's own could show the job's files to others
			unix.Umask(*mask)
		}
		err = a.openStandbys()
	}
	a.peer.Send(nodeproto.TypeSurveyed.Frame(nodeproto.Surveyed{Survey: a.found, Error: nodeproto.AsError(err)}))
}

func (a *agent) sendOutput(chunk output.Chunk) {
	a.windows[chunk.Channel].Take(len(chunk.Data))
	a.peer.SendNow(nodeproto.OutputFrame(chunk))
}

// note has the coordinator print a line for the user.
func (a *agent) note(format string, args ...any) {
	a.peer.Send(nodeproto.TypeNote.Frame(fmt.Sprintf(format, args...)))
}
