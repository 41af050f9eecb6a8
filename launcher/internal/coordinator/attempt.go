package coordinator

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/input"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
)

const (
	// killTimeout is how long ranks get to vanish after SIGKILL.
	killTimeout = 10 * time.Second
	// hurriedTimeout takes its place after a signal or a time-out.
	hurriedTimeout = time.Second
)

// attempt is one start of the ranks.
type attempt struct {
	jobplan.Attempt
	// active is true from the fleet's giving its nodes to their last Done.
	active  bool
	changes <-chan nodeset.Change
	// nodes are those that were offered and, from the start of the ranks, those that have any.
	nodes []*node
	plan  jobplan.Plan
	input *input.Sender // nil unless it is relayed
	relay *relay.Root   // nil until the ranks start

	// unhealthy names the nodes that failed their health check.
	unhealthy []string
	// began is when the ranks were started, and halted when the attempt failed or they had all ended.
	began, halted time.Time

	ranks   []rank // nil until they start
	running int
	spawns  spawns
	// failures lists the ranks that failed of their own accord, in order.
	failures     []int
	firstFailure time.Time
	// keepGoing is --keep-going, and announced says that the first failure has been told of.
	keepGoing, announced bool
	// blameWait is the alarm that ends the wait for a rank that has been blamed.
	blameWait *alarm

	cause *cause
	// inspecting says that the ranks are being looked at, and get their stop signal afterwards.
	inspecting bool
	// grace is the alarm that ends the grace period, and then the wait for killed processes.
	grace            *alarm
	killed, gaveUp   bool
	graceWasTooShort bool
}

// rank is what the coordinator knows of one rank.
type rank struct {
	node *node
	// exit is nil while the rank runs, and stays so if it is lost with its node.
	exit    *nodeproto.Exited
	ended   time.Time
	lost    bool
	remains nodeproto.Remains
	// culprit is the rank that this one has blamed, or noRank.
	culprit int
}

const noRank = -1

func (c *coordinator) runAttempt(t *attempt) {
	defer func() {
		t.active, t.changes = false, nil
		t.grace.cancel()
		for _, n := range c.nodes {
			if n.busy() || n.leaving {
				c.drop(n)
			}
		}
	}()
	offered := c.gather(t)
	if t.cause != nil {
		return
	}
	if err := c.place(t, offered); err != nil {
		c.abort(syscall.SIGTERM, err)
		return
	}

	center := c.start(t)
	c.await(func() bool { return t.running == 0 && !t.inspecting || t.gaveUp })
	c.judge(true)
	t.halt(0)
	c.Log.Debug().Msg("all ranks have ended")
	if t.input != nil {
		t.input.Stop()
	}
	t.broadcast(nodeproto.TypeWrapUp.Frame(wire.None{}))
	c.beginGrace()
	c.await(func() bool { return t.gaveUp || !slices.ContainsFunc(t.nodes, (*node).busy) })
	c.center.Store(nil)
	center.Close()
	t.relay.Close()

	written, flushed := false, c.Console.Flushed()
	go func() { <-flushed; c.post(func() { written = true }) }()
	c.await(func() bool { return written || t.gaveUp })
}

// form gets the attempt's nodes from the fleet, which may wait long for them.
func (c *coordinator) form(t *attempt, round int) {
	c.closing.Wait()
	if c.await(func() bool { return c.fences == 0 || t.cause != nil }); t.cause != nil {
		return
	}
	returned := false
	go func() {
		members, err := c.Fleet.Form(c.forming, round)
		c.post(func() {
			returned = true
			for _, member := range members {
				t.nodes = append(t.nodes, c.connect(member))
			}
			if err != nil {
				c.abort(syscall.SIGTERM, err)
			}
		})
	}()
	c.await(func() bool { return returned || t.cause != nil })
	if !returned {
		c.stopForming()
		c.await(func() bool { return returned })
	}
	t.active, t.changes = true, c.Fleet.Changes()
}

// survey asks each node what it has.
func (c *coordinator) survey(t *attempt) []jobplan.Node {
	if !c.listFiles(t) {
		return nil
	}
	c.openRelays(t)
	spec := specForNodes(c.Spec)
	for _, n := range t.nodes {
		request := nodeproto.Survey{
			Version: nodeproto.Version, JobID: c.jobID, NodeTimeout: c.Spec.Failure.NodeTimeout, Spec: spec,
			Preload: c.files.Load(),
		}
		if !n.Local || len(t.nodes) > 1 || c.Spec.Rendezvous.MaxNodes > 1 {
			request.Timed = true
			n.peer.SetTimed()
		}
		if n.Independent {
			request.Spec = nil
		}
		if n.lost != nil { // while the fleet was forming
			c.stop(syscall.SIGTERM, &cause{err: n.lost, node: n})
		}
		n.surveyed = nil
		n.surveys++
		n.peer.Send(nodeproto.TypeSurvey.Frame(request))
	}
	answered := 0
	c.await(func() bool {
		for answered < len(t.nodes) && t.nodes[answered].surveyed != nil {
			answered++
		}
		return answered == len(t.nodes) || t.cause != nil
	})
	var offered []jobplan.Node
	for _, n := range t.nodes[:answered] {
		if n.surveyed.Error != nil {
			c.abort(syscall.SIGTERM, c.onNode(n, n.surveyed.Error))
			return nil
		}
		offered = append(offered, jobplan.Node{Host: n.Host, Survey: n.surveyed.Survey})
	}
	return offered
}

func (c *coordinator) place(t *attempt, offered []jobplan.Node) (err error) {
	if t.plan, err = place.Ranks(c.Spec, offered); err != nil {
		return err
	}
	for _, note := range t.plan.Notes {
		if !c.noted[note] {
			c.noted[note] = true
			c.Log.Warn().Msg(note)
		}
	}
	t.nodes, t.spawns.idle = slices.Clip(t.nodes[:len(t.plan.Nodes)]), t.nodes[len(t.plan.Nodes):]
	given := c.Spec.Rendezvous
	t.MasterAddr = cmp.Or(t.address(t.nodes[0]), given.MasterAddr, given.LocalAddr, "127.0.0.1")
	t.MasterPort, t.NextMasterPort = offered[0].Survey.Port, offered[0].Survey.NextPort
	return nil
}

// address is how other nodes reach n, or empty if there are none.
func (t *attempt) address(n *node) string {
	if len(t.nodes) == 1 {
		return ""
	}
	return cmp.Or(n.Address, n.surveyed.Survey.Hostname)
}

// start has the agents start their ranks.
func (c *coordinator) start(t *attempt) *jobserver.Server {
	t.began, t.keepGoing = time.Now(), c.Spec.Failure.KeepGoing
	t.ranks, t.running = make([]rank, t.plan.Size), t.plan.Size
	start := nodeproto.Start{Plan: t.plan, Attempt: t.Attempt, Trace: c.trace != nil, Display: c.Console.Display()}
	if len(t.nodes)+len(t.spawns.idle) > 1 {
		start.Secret = make([]byte, 32)
		_, _ = rand.Read(start.Secret) // never fails
	}
	t.spawns.start, t.spawns.ancestors = start, map[int]int{}
	if len(t.nodes) > 1 {
		for _, n := range t.nodes {
			start.Sources = append(start.Sources, n.Sources...)
		}
	}
	whileActive := func(event func()) {
		c.post(func() {
			if t.active {
				event()
			}
		})
	}
	// A node that is quick may cause frames for one whose Start has yet to be queued.
	queued := make(chan struct{})
	defer close(queued)
	t.relay = c.newRelay(t)
	var center *jobserver.Server
	center = jobserver.New(jobserver.Config{
		Job: start.HubJob(c.Spec), CollectiveTimeout: c.Spec.Failure.CollectiveTimeout, Trace: c.trace,
		Inspect: c.inspects(), FullStacks: c.Spec.Failure.FullStacks, EndDeadlocks: c.Spec.Failure.MaxRestarts > 0,
		Send: func(node int, f wire.Frame) {
			if <-queued; c.center.Load() == center { // a late frame would reach the next attempt
				(*t.spawns.reachable.Load())[node].peer.Send(f)
			}
		},
		Tasks:     c.tasks,
		Broadcast: c.broadcaster(t, queued), Fanout: c.Spec.Nodes.TreeFanout(),
		Warn:  func(text string) { c.chorus.say(zerolog.WarnLevel, "more warnings", "", text) },
		Blame: func(rank, culprit int) { whileActive(func() { t.blame(rank, culprit) }) },
		Spawn: c.spawner(whileActive),
		Fail:  func(failure service.Failure) { whileActive(func() { c.servicesFailed(failure) }) },
	})
	t.spawns.reachable.Store(new(t.nodes))
	c.center.Store(center)
	var starts []wire.Frame
	var reader *node
	for i, n := range t.nodes {
		for _, number := range t.plan.Nodes[i].Ranks {
			t.ranks[number] = rank{node: n, culprit: noRank}
		}
		n.index.Store(int32(i))
		n.name, n.done = t.plan.Nodes[i].Name, false
		start.Node, start.Address, start.Input = i, t.address(n), c.inputFor(n, t.plan.Nodes[i].Ranks)
		start.Ranks = t.plan.Nodes[i].Ranks
		starts, start.Sources = append(starts, nodeproto.TypeStart.Frame(start)), nil
		if start.Input == nodeproto.InputRelayed {
			reader = n
		}
	}
	t.relay.Begin(starts, nodeproto.EncodePlan(t.plan))
	if reader != nil {
		t.input = input.NewSender(c.input, reader.peer, func(err error) {
			c.post(func() { c.abort(syscall.SIGTERM, err) })
		})
	}
	c.Log.Debug().Str("job", t.JobID).Int("attempt", t.Number).Int("ranks", t.plan.Size).Int("nodes", len(t.nodes)).
		Str("backend", t.plan.Backend).Msg("starting")
	return center
}

// inputFor says how the node that runs ranks gets the job's input.
func (c *coordinator) inputFor(n *node, ranks []int) nodeproto.Input {
	switch {
	case n.Independent || !slices.ContainsFunc(ranks, c.Spec.Output.Reads) || !output.StdinUsable(c.Stdin):
		return nodeproto.InputNone
	case n.Local:
		return nodeproto.InputInherited
	}
	return nodeproto.InputRelayed
}

func (t *attempt) inputTaken(size int) {
	if t.input != nil {
		t.input.Taken(size)
	}
}

// broadcast sends a frame to the nodes that are still at work on the attempt.
func (t *attempt) broadcast(f wire.Frame) {
	for _, n := range t.nodes {
		if n.busy() {
			n.peer.Send(f)
		}
	}
}

func (c *coordinator) rankExited(n *node, exit nodeproto.Exited) {
	t := c.attempt
	if !t.hasRank(exit.Rank) || t.ranks[exit.Rank].node != n || t.ranks[exit.Rank].exit != nil {
		c.lose(n, fmt.Errorf("it reported on rank %d, which it does not run", exit.Rank))
		return
	}
	t.ranks[exit.Rank].exit, t.ranks[exit.Rank].ended = &exit, time.Now()
	t.running--
	c.Log.Debug().Int("rank", exit.Rank).Int("pid", exit.Exit.PID).Bool("stopped", exit.Stopped).
		Msgf("a rank %v", exit.Exit)
	if !c.outlastSlot(exit.Rank) && exit.Failed() {
		t.failures, t.firstFailure = append(t.failures, exit.Rank), cmp.Or(t.firstFailure, time.Now())
		t.halt(0)
	}
	c.judge(false)
}

func (t *attempt) hasRank(number int) bool { return number >= 0 && number < len(t.ranks) }

// stop tells the ranks to end. The first cause is the attempt's, and the rest is its fallout.
func (c *coordinator) stop(signal syscall.Signal, why *cause) {
	t := c.attempt
	if t.cause != nil {
		return
	}
	t.cause = why
	t.halt(0)
	if len(t.failures) > 0 && !why.ofRank { // a rank had failed, and its culprit or the others were being awaited
		first, _ := t.traceBlame()
		t.cause = &cause{ofRank: true, rank: first}
		if t.keepGoing {
			t.cause.findings, t.cause.stacks = "\n  then "+why.err.Error(), why.stacks
		}
	}
	switch {
	case t.ranks == nil:
	case t.cause.hang && c.inspects() && (t.running > 0 || t.cause.ofRank):
		c.inspect(signal)
	default:
		c.signalRanks(signal)
	}
}

func (c *coordinator) signalRanks(signal syscall.Signal) {
	c.Log.Debug().Stringer("signal", signal).Msg("stopping the ranks")
	c.attempt.inspecting = false
	c.attempt.broadcast(nodeproto.TypeStop.Frame(signal))
	c.beginGrace()
}

func (c *coordinator) beginGrace() {
	if t := c.attempt; t.grace == nil {
		t.grace = c.alarms.set(c.Spec.Failure.Grace, func() {
			t.graceWasTooShort = t.running > 0
			c.kill()
		})
	}
}

// kill ends the grace period.
func (c *coordinator) kill() {
	t := c.attempt
	if t.ranks == nil || !t.active {
		return
	}
	t.killed = true
	t.broadcast(nodeproto.TypeKill.Frame(c.hurried))
	t.grace.cancel()
	if c.hurried {
		t.grace = c.alarms.set(hurriedTimeout, func() { t.gaveUp = true })
		return
	}
	// Once the ranks have ended, only their filters and a slow reader of their output are awaited.
	t.grace = c.alarms.set(killTimeout, func() {
		if t.gaveUp = t.running > 0 && !t.awaitsQuiet(); t.gaveUp && c.final == nil {
			c.final = errors.New("ranks that cannot be killed stand in the way of a restart")
		}
	})
}
