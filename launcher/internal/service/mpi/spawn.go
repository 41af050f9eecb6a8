package mpi

// The MPI worlds that a node knows, and the requests that lead from one to another.

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sort"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// world is one MPI_COMM_WORLD, which may have no ranks on this node.
type world struct {
	*service.MPIWorld
	space *pmiSpace
	// oversubscribed says that with its ranks, the node has more than CPUs.
	oversubscribed bool
	// cpus is as in pmixproc.World.
	cpus map[int][]int
	// settings returns the variables that its ranks share.
	settings func() ([]string, error)
}

// worlds lists the job's worlds by their first ranks.
type worlds struct {
	mu   sync.Mutex
	list []*world
}

// add replaces the last world if that has the same first rank, and so has never started.
func (ws *worlds) add(w *world) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = append(slices.DeleteFunc(ws.list, func(old *world) bool { return old.First == w.First }), w)
}

func (ws *worlds) all() []*world {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return slices.Clone(ws.list)
}

// of returns the world that has a rank of the job, or nil.
func (ws *worlds) of(rank int) *world {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	i := sort.Search(len(ws.list), func(i int) bool { return ws.list[i].First > rank }) - 1
	if i < 0 || rank >= ws.list[i].First+ws.list[i].Size() {
		return nil
	}
	return ws.list[i]
}

func (s *Server) newWorld(described *service.MPIWorld, localRanks int) *world {
	w := &world{MPIWorld: described, oversubscribed: localRanks > runtime.NumCPU(), cpus: map[int][]int{}}
	w.space = &pmiSpace{name: spaceName(s.node.Job, w.Number), world: described, barriers: map[int]int{}}
	w.settings = sync.OnceValues(func() ([]string, error) { return s.settings(w) })
	return w
}

// PrepareWorld makes a world known that may be spawned next. Every node must know it before any starts its ranks.
func (s *Server) PrepareWorld(described *service.MPIWorld) error {
	running := len(described.RanksOn(s.node.Number))
	for _, rank := range s.node.AllRanks() {
		if rank.Exit() == "" {
			running++
		}
	}
	return s.pmix.add(s.newWorld(described, running))
}

// describe returns the world as the PMIx server is told it.
func (w *world) describe() pmixproc.World {
	described := pmixproc.World{
		Number: w.Number, First: w.First, Hosts: pmixHostNames(w.Hosts), Nodes: w.Nodes, Apps: w.Apps,
		Oversubscribed: w.oversubscribed, CPUs: w.cpus,
	}
	if w.Apps == nil {
		described.Apps = make([]int, w.Size())
	}
	return described
}

// dynamicRequests are those that the job server answers by itself.
func (s *Server) dynamicRequests(conn *service.Conn) wire.Router {
	relay := func(f, question wire.Frame) error {
		s.node.Ask(question, nil, func(answer service.Answer) { conn.Forward(f.ID, answer) })
		return nil
	}
	return wire.Router{
		agentapi.TypeSpawn.Handle(func(spawn agentapi.Spawn, f wire.Frame) error {
			return relay(f, service.TypeSpawn.Frame(spawn))
		}),
		agentapi.TypeName.Handle(func(name agentapi.Name, f wire.Frame) error {
			return relay(f, service.TypeName.Frame(name))
		}),
		agentapi.TypeFetch.Handle(func(rank int, f wire.Frame) error {
			return relay(f, service.TypeFetch.Frame(rank))
		}),
	}
}

// Fetch handles service.TypeFetch.
func (s *Server) Fetch(rank int, f wire.Frame) error {
	go func() {
		data, err := s.fetch(rank)
		problem := ""
		if err != nil {
			problem = fmt.Sprintf("the addresses of rank %d: %v", rank, err)
		}
		s.node.Tell(service.TypeFetched.Frame(problem).With(f.ID, data))
	}()
	return nil
}

func (s *Server) fetch(rank int) ([]byte, error) {
	w := s.worlds.of(rank)
	if w == nil {
		return nil, errors.New("this node does not know it")
	}
	if withoutPMIx, err := s.open(); withoutPMIx != "" || err != nil {
		return nil, errors.New("its node has no PMIx server")
	}
	if err := s.pmix.need(); err != nil {
		return nil, err
	}
	return s.pmix.process.Fetch(s.node.Context, pmixproc.Member{World: w.Number, Rank: rank - w.First})
}
