package coordinator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// node is a connected agent. It may serve several attempts.
type node struct {
	*nodeset.Node
	name string
	peer *nodeproto.Peer
	feed *output.Feed
	// index is the node's rank in the attempt that it last served.
	index atomic.Int32
	// dropped says that its stream has been closed.
	dropped atomic.Bool

	// surveys counts the requests that await their answer. Only the last one counts.
	surveys  int
	surveyed *nodeproto.Surveyed
	// inTree says that it has been told to await a parent, and relayPort where it does, if it can.
	inTree    bool
	relayPort int
	done      bool
	leaving   bool
	lost      error
	// quiet says that it has been silent for some heartbeats. lastHeard is from before that, and back its end.
	quiet           bool
	lastHeard, back time.Time
}

// busy reports whether the node has been told to start and has yet to finish.
func (n *node) busy() bool { return !n.done && n.lost == nil }

// connect returns the node of a member, and begins to listen to a new one.
func (c *coordinator) connect(member *nodeset.Node) *node {
	if n := c.nodes[member]; n != nil {
		return n
	}
	n := &node{Node: member, name: member.Host.Name, peer: nodeproto.NewPeer(member.Stream), done: true}
	n.peer.SetTimeout(c.Spec.Failure.NodeTimeout)
	n.peer.OnQuiet = func(quiet bool) { c.post(func() { c.setQuiet(n, quiet) }) }
	n.feed = n.peer.Feed(c.Console)
	c.nodes[member] = n
	timing := nodeproto.Timed
	if member.Local {
		timing = nodeproto.Untimed
	}
	go func() {
		err := n.peer.Serve(timing, func(f wire.Frame) error { return c.receive(n, f) })
		c.post(func() { c.lose(n, err) })
	}()
	return n
}

// receive runs in the node's own goroutine, so that output and collectives pass the coordinator's by.
func (c *coordinator) receive(n *node, f wire.Frame) error {
	switch {
	case nodeproto.TypeOutput.Is(f):
		return nodeproto.Print(n.feed, f)
	case preload.TypeWant.Is(f):
		answer := func(want preload.Want) { n.peer.Send(c.files.Load().Piece(want)) }
		return wire.Router{preload.TypeWant.To(answer)}.Dispatch(f)
	case service.Owns(f):
		if center := c.center.Load(); center != nil && !n.dropped.Load() {
			center.Deliver(int(n.index.Load()), f)
		}
	default:
		c.post(func() {
			if n.lost != nil {
				return
			}
			if err := c.handle(n, f); err != nil {
				c.lose(n, err)
			}
		})
	}
	return nil
}

func (c *coordinator) handle(n *node, f wire.Frame) error {
	return wire.Router{
		nodeproto.TypeSurveyed.To(func(reply nodeproto.Surveyed) {
			n.surveys--
			if n.surveys == 0 {
				n.surveyed, n.name = &reply, cmp.Or(n.name, reply.Survey.Hostname)
			}
		}),
		nodeproto.TypeExited.To(func(exit nodeproto.Exited) { c.rankExited(n, exit) }),
		nodeproto.TypeDone.To(func(done nodeproto.Done) { c.nodeDone(n, done) }),
		nodeproto.TypePrepared.To(func(problem string) { c.spawnPrepared(n, problem) }),
		nodeproto.TypeInputTaken.To(c.attempt.inputTaken),
		nodeproto.TypeFailed.To(func(failure job.Error) { c.abort(syscall.SIGTERM, c.onNode(n, &failure)) }),
		nodeproto.TypeLeaving.To(func(signal syscall.Signal) { c.nodeLeaving(n, signal) }),
		nodeproto.TypeLost.To(func(reason string) { c.lose(n, errors.New(reason)) }),
		nodeproto.TypeForward.To(func(signal syscall.Signal) { c.forward(n, signal) }),
		nodeproto.TypeControl.To(func(action agentapi.Action) {
			n.peer.Send(nodeproto.TypeControlled.Frame(c.control(action)))
		}),
		nodeproto.TypeNote.To(func(note string) { c.showNote(n, note) }),
		relay.TypeOpened.To(func(port int) { n.relayPort = port }),
		relay.TypeHave.To(func(entries uint32) { c.attempt.confirm(n, entries) }),
	}.Dispatch(f)
}

func (c *coordinator) showNote(n *node, note string) {
	if c.Spec.Layout.ReportBindings { // a line for each rank is what the user has asked for
		c.Log.Log().Msg(note)
	} else {
		c.chorus.say(zerolog.NoLevel, "more notes from hosts", n.name, note)
	}
}

// onNode adds the host to an error, unless the job is on this machine alone.
func (c *coordinator) onNode(n *node, err *job.Error) error {
	if n.Local && len(c.nodes) == 1 {
		return err
	}
	return job.Errorf(err.Code, "%s: %s", n.title(), err.Message)
}

func (n *node) title() string {
	if n.name == "" {
		return "this host"
	}
	return "host " + n.name
}

func (c *coordinator) nodeDone(n *node, done nodeproto.Done) {
	n.done = true
	n.feed.End()
	for _, remains := range done.Remains {
		if c.attempt.hasRank(remains.Rank) {
			c.attempt.ranks[remains.Rank].remains = remains
		}
	}
}

// nodeLeaving handles a signal that told one node to end, as when it is preempted.
func (c *coordinator) nodeLeaving(n *node, signal syscall.Signal) {
	if n.Local {
		c.hurry(signal, signals.Error(signal))
		return
	}
	n.leaving = true
	if t := c.attempt; t.active && slices.Contains(t.nodes, n) {
		reason := job.Errorf(job.ExitSignal+int(signal), "%s was stopped by %s", n.title(), process.SignalName(signal))
		if c.hasOtherSlots(n) { // the node stops its own
			c.Log.Warn().Msgf("%v; its tasks run elsewhere", reason)
		} else if n.Independent {
			c.stop(signal, &cause{err: reason, node: n})
		} else { // as by scancel; nobody would start it again
			c.abort(signal, reason)
		}
	}
}

func (c *coordinator) fleetChanged(change nodeset.Change) {
	if change.Left == nil {
		if t := c.attempt; t.ranks == nil || t.running > 0 { // else the job is as good as over
			c.stop(syscall.SIGTERM, &cause{err: errors.New("a node joined the job"), planned: "a node is joining"})
		}
	} else if n := c.nodes[change.Left]; n != nil {
		c.lose(n, errors.New(change.Reason))
	}
}

// lose gives up on a node, and fails the attempt if that still needed it.
func (c *coordinator) lose(n *node, reason error) {
	if n.lost != nil {
		return
	}
	t := c.attempt
	needed := t.active && slices.Contains(t.nodes, n) && (t.ranks == nil || !n.done)
	c.drop(n)
	n.lost = job.Errorf(job.ExitInternal, "%s was lost: %w", n.title(), reason)
	why := &cause{err: n.lost, node: n}
	if stall := n.peer.Stall(); stall > 0 {
		n.lost = job.Errorf(job.ExitInternal, "the coordinating gorun was stopped or stuck for %v, so %s was lost: %w",
			rounded(stall), n.title(), reason)
		why = &cause{err: n.lost}
	}
	c.Log.Debug().Msg(n.lost.Error())
	if !needed {
		return
	}
	silent := n.quiet || errors.Is(reason, nodeproto.ErrSilent)
	if c.hasOtherSlots(n) {
		c.outlastNode(n, silent)
		c.loseRanks(n, reason)
		return
	}
	if silent {
		c.fence(n)
		t.halt(time.Since(n.peer.LastHeard()))
	}
	c.stop(syscall.SIGTERM, why)
	t.blameSilence(n)
	if t.ranks == nil {
		return
	}
	if t.running > len(t.plan.Nodes[n.index.Load()].Ranks) { // the summary may be a grace period away
		c.alarms.set(time.Second, func() {
			if t.active {
				note := fmt.Sprintf("%v; waiting for the other ranks to end", n.lost)
				c.chorus.say(zerolog.WarnLevel, "more hosts were lost", n.name, note)
			}
		})
	}
	c.loseRanks(n, reason)
}

func (c *coordinator) loseRanks(n *node, reason error) {
	t := c.attempt
	for _, number := range t.plan.Nodes[n.index.Load()].Ranks {
		if t.ranks[number].exit == nil {
			t.ranks[number].lost = true
			t.running--
		}
	}
	c.center.Load().NodeLost(int(n.index.Load()), reason.Error())
}

// drop closes a node's stream, which makes the node kill what it runs.
func (c *coordinator) drop(n *node) {
	if !n.dropped.Swap(true) {
		n.lost = job.Errorf(job.ExitInternal, "%s has left the job", n.title())
		n.feed.End()
		c.closing.Go(n.peer.Close)
	}
}

// dismissNodes tells every node the job's result, and closes its stream.
func (c *coordinator) dismissNodes(result error) {
	for _, n := range c.nodes {
		c.dismiss(n, result)
	}
	c.closing.Wait()
}

// dismiss tells a node that runs no rank how the job ends for it, and closes its stream.
func (c *coordinator) dismiss(n *node, result error) {
	if n.dropped.Swap(true) {
		return
	}
	c.closing.Go(func() {
		if !n.Local {
			n.peer.Send(nodeproto.TypeFinish.Frame(*cmp.Or(nodeproto.AsError(result), &job.Error{})))
			n.peer.Part()
		}
		n.peer.Close()
	})
}
