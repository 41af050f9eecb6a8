package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Own is what a gorun with a command line of its own brings to a job that another coordinates.
type Own struct {
	Spec    *job.Spec
	Console *output.Console
	Log     zerolog.Logger
	// Dismissed is set by Guard if the result is the coordinator's word.
	Dismissed bool
}

// guardian stands between a coordinator on another node and this node's agent.
// Only the goroutine of Guard uses its fields.
type guardian struct {
	own                *Own // nil if the coordinator has started this gorun
	coordinator, agent *nodeproto.Peer
	feed               *output.Feed
	watcher            *signals.Watcher
	stdin              *os.File

	grace time.Duration
	// surveyed says that the coordinator has begun an attempt with this node.
	surveyed bool
	// running is true from a Start to its Done, and ranksLeft counts down within that time.
	running   bool
	ranksLeft int
	// orphaned says that the coordinator is lost, and leaving that this node ends with the attempt.
	orphaned, leaving bool
	graceOver         <-chan time.Time
	// quiet says that the coordinator has been silent for some heartbeats, and timedOut that --timeout has passed.
	quiet, timedOut bool

	result error
	over   bool
}

// Guard starts this node's agent and joins it to the coordinator behind stream.
// With own, the node runs that Spec whatever the coordinator sends, prints its
// ranks' output, and returns the job's result. Without, it returns only an
// error that the coordinator could not be told.
func Guard(
	ctx context.Context, parent spawn.Options, stream io.ReadWriteCloser, watcher *signals.Watcher, own *Own,
) error {
	g := &guardian{
		own: own, coordinator: nodeproto.NewPeer(stream), watcher: watcher, stdin: parent.Stdin,
		grace: job.Defaults().Failure.Grace,
	}
	defer g.coordinator.Close()
	agent, err := spawn.Start(parent)
	if err != nil {
		return err
	}
	g.agent = nodeproto.NewPeer(agent)
	g.agent.Upstream = g.coordinator
	var consoleFailed <-chan error
	if own != nil {
		g.feed, consoleFailed, g.grace = g.agent.Feed(own.Console), own.Console.Failed(), own.Spec.Failure.Grace
	}

	events := make(chan func())
	mailbox := queue.New(func(event func()) { events <- event })
	post := func(handle func(wire.Frame) error, lost func(error)) func(wire.Frame) {
		return func(f wire.Frame) {
			mailbox.Put(func() {
				if err := handle(f); err != nil {
					lost(err)
				}
			})
		}
	}
	serve := func(peer *nodeproto.Peer, timing nodeproto.Timing, receive func(wire.Frame) error, lost func(error)) {
		err := peer.Serve(timing, receive)
		mailbox.Put(func() { lost(err) })
	}
	postFromAgent := post(g.fromAgent, g.agentLost)
	fromAgent := func(f wire.Frame) error {
		postFromAgent(f)
		return nil
	}
	branch := relay.NewNode(g.coordinator.Send, post(g.fromCoordinator, g.coordinatorLost))
	defer branch.Close()
	g.coordinator.OnQuiet = func(quiet bool) { mailbox.Put(func() { g.setQuiet(quiet) }) }
	var timeUp <-chan time.Time
	if own != nil && own.Spec.Failure.Timeout > 0 { // for when the coordinator, which keeps the time, is cut off
		timeUp = time.After(own.Spec.Failure.Timeout)
	}
	go serve(g.coordinator, nodeproto.TimedOnceHeard, branch.Receive, g.coordinatorLost)
	go serve(g.agent, nodeproto.Timed, fromAgent, g.agentLost)

	for cancelled := ctx.Done(); !g.over; {
		select {
		case event := <-events:
			event()
		case received := <-watcher.C:
			g.signalled(watcher.Classify(received))
		case <-cancelled:
			cancelled = nil
			g.leave(syscall.SIGTERM)
		case err := <-consoleFailed:
			g.coordinator.Send(nodeproto.Failure(err))
		case <-timeUp:
			g.timedOut = true
			g.abandonQuiet()
		case <-g.graceOver:
			g.over = true // the agent kills what is left when its stream closes
		}
	}
	g.agent.Close()
	if g.orphaned {
		return g.result
	}
	g.coordinator.Flush()
	if own == nil {
		return nil
	}
	return g.result
}

// end closes down at once.
func (g *guardian) end(result error) {
	g.over, g.result = true, cmp.Or(g.result, result)
}

func (g *guardian) fromCoordinator(f wire.Frame) error {
	if g.orphaned {
		return nil
	}
	routes := wire.Router{
		nodeproto.TypeSurvey.To(g.survey), nodeproto.TypeStart.Handle(g.start), nodeproto.TypeFinish.To(g.finish),
		nodeproto.TypeSpawn.To(g.spawn),
	}
	if g.own != nil { // its terminal and input are its own
		ignore := func() {}
		routes = append(routes, nodeproto.TypeNote.To(func(note string) { g.own.Log.Warn().Msg(note) }),
			nodeproto.TypeResize.Do(ignore), nodeproto.TypeInput.Do(ignore), nodeproto.TypeInputOffered.Do(ignore))
	}
	return dispatchOrPass(f, routes, g.agent)
}

// dispatchOrPass sends f on to next if it has no route.
func dispatchOrPass(f wire.Frame, routes wire.Router, next *nodeproto.Peer) error {
	if err := routes.Dispatch(f); !errors.Is(err, wire.ErrUnknown) {
		return err
	}
	next.Send(f)
	return nil
}

func (g *guardian) survey(request nodeproto.Survey) {
	g.surveyed = true
	g.coordinator.SetTimeout(request.NodeTimeout)
	g.agent.SetTimeout(request.NodeTimeout)
	if g.own != nil {
		request.Spec = g.own.Spec
	} else if request.Spec != nil {
		g.grace = request.Spec.Failure.Grace
	}
	g.agent.Send(nodeproto.TypeSurvey.Frame(request))
}

func (g *guardian) finish(result job.Error) {
	if g.own != nil {
		g.own.Dismissed = true
	}
	if result.Code != 0 {
		g.result = &result
	}
	g.over = true
}

func (g *guardian) start(start nodeproto.Start, f wire.Frame) error {
	if g.own != nil {
		start.Display, start.Input = g.own.Console.Display(), nodeproto.InputNone
		if output.StdinUsable(g.stdin) {
			start.Input = nodeproto.InputInherited
		}
	}
	g.running, g.ranksLeft = true, len(start.Ranks)
	g.agent.Send(nodeproto.TypeStart.Frame(start).With(0, f.Payload))
	return nil
}

func (g *guardian) spawn(ranks int) {
	g.ranksLeft += ranks
	g.agent.Send(nodeproto.TypeSpawn.Frame(ranks))
}

func (g *guardian) fromAgent(f wire.Frame) error {
	routes := wire.Router{nodeproto.TypeLeaving.To(g.leave)}
	if g.own != nil {
		routes = append(routes, nodeproto.TypeNote.To(func(note string) { g.own.Log.Log().Msg(note) }))
	}
	switch {
	case nodeproto.TypeOutput.Is(f) && g.own != nil:
		return nodeproto.Print(g.feed, f)
	case nodeproto.TypeOutput.Is(f):
		g.coordinator.Send(f)
		return nil
	case nodeproto.TypeExited.Is(f):
		g.ranksLeft--
		g.wrapUpAlone()
	case nodeproto.TypeDone.Is(f):
		g.running, g.over = false, g.leaving
		if g.feed != nil {
			g.feed.End()
		}
	}
	return dispatchOrPass(f, routes, g.coordinator)
}

func (g *guardian) signalled(action signals.Action, number syscall.Signal) {
	switch action {
	case signals.Stop:
		g.leave(number)
	case signals.Kill:
		g.end(signals.Error(number))
	case signals.Forward:
		g.coordinator.Send(nodeproto.TypeForward.Frame(number))
	case signals.Resize:
		if g.own != nil {
			g.agent.Send(nodeproto.TypeResize.Frame(g.own.Console.Display()))
		}
	case signals.Suspend:
		g.setSuspended(true)
		g.watcher.Sleep()
		g.setSuspended(false)
	}
}

func (g *guardian) setSuspended(on bool) {
	g.agent.Send(nodeproto.TypeSuspend.Frame(on))
	for _, peer := range []*nodeproto.Peer{g.agent, g.coordinator} {
		peer.Asleep(on)
		peer.Flush()
	}
}

// leave takes this node out of the job, as a signal has asked.
func (g *guardian) leave(number syscall.Signal) {
	if !g.leaving {
		g.coordinator.Send(nodeproto.TypeLeaving.Frame(number))
		g.stopRanks(number, signals.Error(number), killTimeout) // normally the coordinator's kill comes first
		g.abandonQuiet()
	}
}

// stopRanks gives the ranks their grace, and extra, without relying on the coordinator. The node then ends.
func (g *guardian) stopRanks(number syscall.Signal, result error, extra time.Duration) {
	g.leaving, g.result, g.over = true, result, !g.running
	g.agent.Send(nodeproto.TypeStop.Frame(number))
	g.graceOver = time.After(g.grace + extra)
}

func (g *guardian) coordinatorLost(reason error) {
	if g.orphaned && !errors.Is(reason, nodeproto.ErrSilent) {
		return
	}
	g.orphaned = true
	go g.coordinator.Close()
	switch {
	case g.own == nil && !g.surveyed:
		g.end(job.Exit(job.ExitInternal)) // the job did not form, and the coordinator says why
	case g.own == nil:
		// Nobody is left to take the ranks' output, and the job may be starting anew elsewhere.
		g.end(job.Errorf(job.ExitInternal, "the agent on %s has lost the coordinator: %w", hostname(), reason))
	case !errors.Is(reason, resume.ErrGone): // it lives, for all that this node knows, and may start the next attempt
		g.end(job.Errorf(job.ExitInternal, "the job's coordinator was lost: %w", reason))
	case !g.leaving:
		g.stopRanks(syscall.SIGTERM, job.Errorf(job.ExitInternal, "the job's coordinator was lost: %w", reason), 0)
	}
	g.wrapUpAlone()
}

// wrapUpAlone does the lost coordinator's part once the node's ranks have ended.
func (g *guardian) wrapUpAlone() {
	if g.orphaned && g.running && g.ranksLeft == 0 {
		g.agent.Send(nodeproto.TypeWrapUp.Frame(wire.None{}))
	}
}

func (g *guardian) agentLost(reason error) {
	g.agent.Close() // its ranks must be gone by the time that the coordinator may start others
	g.coordinator.Send(nodeproto.TypeLost.Frame(reason.Error()))
	g.end(job.Errorf(job.ExitInternal, "host %s has left the job: %w", hostname(), reason))
}

func hostname() string {
	name, _ := os.Hostname() // messages are of use without it
	return name
}
