package coordinator

// MPI_Comm_spawn. Its ranks get the job's next numbers, and are from then on like any other.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// spawns is the calls of one attempt, which are served one at a time.
type spawns struct {
	// idle holds the nodes that got no rank. They join at the first call, with a start like this one.
	idle  []*node
	start nodeproto.Start
	// reachable is the attempt's nodes, for the job server's goroutines.
	reachable atomic.Pointer[[]*node]
	// queue begins with the call that the nodes are preparing.
	queue     []*spawn
	lastWorld int
	// ancestors holds Prepare.Ancestor for each rank that was spawned.
	ancestors map[int]int
}

// spawn is one call.
type spawn struct {
	nodeproto.Prepare
	answer func(world int, err error)
	// awaited counts the nodes that have yet to prepare it, and err is the first reason against it.
	awaited int
	err     error
}

// spawner returns the job server's Spawn. post runs an event unless the attempt is over.
func (c *coordinator) spawner(post func(func())) func(agentapi.Spawn, func(int, error)) {
	return func(request agentapi.Spawn, answer func(int, error)) {
		go func() { // a host file may be slow to read
			s := &spawn{answer: answer}
			s.World = service.MPIWorld{Parent: request.Parent, Values: request.Values, Awaited: request.Awaited}
			s.Programs, s.err = c.programsOf(request)
			post(func() {
				all := &c.attempt.spawns
				if all.queue = append(all.queue, s); len(all.queue) == 1 {
					c.serveSpawns()
				}
			})
		}()
	}
}

func (c *coordinator) programsOf(request agentapi.Spawn) (programs []job.Program, err error) {
	texts := func(list [][]byte) (all job.Strings) {
		for _, text := range list {
			all = append(all, string(text))
		}
		return all
	}
	for _, asked := range request.Programs {
		if len(asked.Args) == 0 || asked.Ranks < 1 {
			return nil, errors.New("each program needs a command and at least one rank")
		}
		program := job.Program{
			Args: texts(asked.Args), Env: texts(asked.Env), Ranks: asked.Ranks,
			Dir: job.Text(asked.Dir), Path: job.Text(asked.Path),
		}
		if len(asked.Hosts) > 0 {
			program.Hosts, err = hostfile.ParseList(string(asked.Hosts))
		} else if len(asked.HostFile) > 0 {
			program.Hosts, err = hostfile.ReadFile(c.absolute(string(asked.HostFile)))
		}
		if err != nil {
			return nil, err
		}
		programs = append(programs, program)
	}
	if programs == nil {
		return nil, errors.New("it names no program")
	}
	return programs, nil
}

// serveSpawns moves the queue on as far as it can. A job that is ending answers no call, so that its cause stays first.
func (c *coordinator) serveSpawns() {
	t := c.attempt
	for len(t.spawns.queue) > 0 && t.spawns.queue[0].awaited == 0 && t.cause == nil && t.running > 0 {
		s := t.spawns.queue[0]
		switch {
		case s.err != nil:
			c.Log.Warn().Msgf("MPI_Comm_spawn failed in %s: %v", t.nameRank(s.World.Parent), s.err)
		case s.World.Number == 0:
			s.err = c.prepareSpawn(s)
			continue
		default:
			c.startSpawn(s)
		}
		s.answer(s.World.Number, s.err)
		t.spawns.queue = slices.Delete(t.spawns.queue, 0, 1)
	}
}

// enlistIdle has the nodes without ranks serve the attempt, unless they have gone meanwhile.
func (c *coordinator) enlistIdle() {
	t := c.attempt
	joining := slices.DeleteFunc(t.spawns.idle, func(n *node) bool { return n.lost != nil || n.leaving })
	if t.spawns.idle = nil; len(joining) == 0 {
		return
	}
	for _, n := range joining {
		n.index.Store(int32(len(t.nodes)))
		t.nodes, t.plan.Nodes = append(t.nodes, n), append(t.plan.Nodes, jobplan.PlacedNode{Name: n.name})
	}
	start, plan := t.spawns.start, nodeproto.EncodePlan(t.plan)
	t.spawns.reachable.Store(new(t.nodes))
	c.center.Load().AddNodes(len(joining))
	for _, n := range joining {
		n.done = false
		start.Node, start.Address = int(n.index.Load()), t.address(n)
		n.peer.Send(nodeproto.TypeStart.Frame(start).With(0, plan))
	}
}

// prepareSpawn places the ranks, and asks the nodes whether they can start them.
func (c *coordinator) prepareSpawn(s *spawn) error {
	t, w := c.attempt, &s.World
	c.enlistIdle()
	nodes, running := make([]jobplan.Node, len(t.nodes)), make([]int, len(t.nodes))
	for i, n := range t.nodes {
		nodes[i], w.Hosts = jobplan.Node{Host: n.Host, Survey: n.surveyed.Survey}, append(w.Hosts, n.name)
	}
	for _, r := range t.ranks {
		if r.exit == nil {
			running[r.node.index.Load()]++
		}
	}
	for app := range s.Programs {
		program := &s.Programs[app]
		placed, err := place.Spawned(c.Spec, nodes, running, program, int(t.ranks[w.Parent].node.index.Load()))
		if err != nil {
			return err
		}
		w.Nodes, w.Apps = append(w.Nodes, placed...), append(w.Apps, slices.Repeat([]int{app}, len(placed))...)
	}
	if len(t.ranks)+w.Size() > job.MaxRanks {
		return fmt.Errorf("a job may start %d ranks in all, and this one has started %d", job.MaxRanks, len(t.ranks))
	}
	t.spawns.lastWorld++
	w.Number, w.First = t.spawns.lastWorld, len(t.ranks)
	if s.Ancestor = t.spawns.ancestors[w.Parent]; w.Parent < t.plan.Size {
		s.Ancestor = t.plan.Program(w.Parent)
	}
	s.awaited = len(t.nodes)
	t.broadcast(nodeproto.TypePrepare.Frame(s.Prepare))
	return nil
}

// spawnPrepared handles a node's answer.
func (c *coordinator) spawnPrepared(n *node, problem string) {
	if queue := c.attempt.spawns.queue; len(queue) > 0 {
		if problem != "" {
			queue[0].err = cmp.Or(queue[0].err, c.onNode(n, &job.Error{Message: problem}))
		}
		queue[0].awaited--
		c.serveSpawns()
	}
}

func (c *coordinator) startSpawn(s *spawn) {
	t, counts := c.attempt, map[int]int{}
	c.center.Load().AddWorld(&s.World)
	for _, node := range s.World.Nodes {
		number := len(t.ranks)
		t.ranks = append(t.ranks, rank{node: t.nodes[node], culprit: noRank})
		t.plan.Nodes[node].Ranks = append(t.plan.Nodes[node].Ranks, number)
		t.spawns.ancestors[number] = s.Ancestor
		t.running++
		counts[node]++
	}
	for i, n := range t.nodes {
		n.peer.Send(nodeproto.TypeSpawn.Frame(counts[i]))
	}
	c.Log.Debug().Int("parent", s.World.Parent).Int("first", s.World.First).Int("ranks", s.World.Size()).
		Msg("spawning")
}
