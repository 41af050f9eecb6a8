package jobserver

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// wrapperDelay gives a rank the time to pass on the exit status of its MPI program.
const wrapperDelay = 2 * time.Second

// mpi runs MPI's barriers and fences. It also finds the rank that ends with status 0 and so leaves an MPI program
// hanging: MPI_Init and MPI_Finalize are collective. A rank that fails ends the job by itself.
type mpi struct {
	server    *Server
	exchanges *group
	worlds    []*mpiWorld
	inits     map[int]int // by rank
	inside    map[int]bool
}

// mpiWorld is the ranks that call MPI_Init together.
type mpiWorld struct {
	*service.MPIWorld
	members []int
	// leader has called MPI_Init most often.
	leader int
	// finished holds the ranks that have ended with status 0.
	finished []int
}

func newMPI(s *Server) *mpi {
	m := &mpi{server: s, exchanges: newGroup(s, s.everyone), inits: map[int]int{}, inside: map[int]bool{}}
	m.worlds = []*mpiWorld{{MPIWorld: s.job.FirstWorld(), members: s.everyone}}
	return m
}

func (m *mpi) addWorld(w *service.MPIWorld) {
	members := w.RanksOn(service.AllNodes)
	m.worlds = append(m.worlds, &mpiWorld{MPIWorld: w, members: members, leader: w.First})
	m.exchanges.members = slices.Concat(m.exchanges.members, members)
}

func (m *mpi) worldOf(rank int) *mpiWorld {
	return m.worlds[max(sort.Search(len(m.worlds), func(i int) bool { return m.worlds[i].First > rank })-1, 0)]
}

func (m *mpi) routes(node int) wire.Router {
	return wire.Router{
		service.TypeMPI.To(m.event),
		service.TypeMPIExchange.Handle(func(part service.Part, f wire.Frame) error {
			if part.Members == nil {
				part.Members = m.worldOf(part.Rank).members
			}
			return m.exchanges.add(ticket{node, f.ID}, part, f.Payload)
		}),
	}
}

func (m *mpi) event(event agentapi.MPIEvent) {
	switch rank := event.Rank; {
	case !m.server.all.HasRank(rank):
	case event.Kind == agentapi.MPILost:
		m.programLost(rank)
	case event.Kind != agentapi.MPIInit:
		m.inside[rank] = false
	default:
		m.inside[rank] = true
		m.inits[rank]++
		if w := m.worldOf(rank); rank == w.leader || m.inits[rank] > m.inits[w.leader] {
			w.leader = rank
			for _, finished := range w.finished {
				m.failIfAwaited(finished)
			}
		}
	}
}

func (m *mpi) rankExited(exit service.Exit) {
	m.exchanges.depart(exit.Departure)
	if exit.Clean {
		w := m.worldOf(exit.Rank)
		w.finished = append(w.finished, exit.Rank)
		m.failIfAwaited(exit.Rank)
	}
}

// failIfAwaited fails the job if others wait in MPI for a rank that has finished.
func (m *mpi) failIfAwaited(rank int) {
	const absent = "%s without calling MPI_Init, where rank %d waits for it"
	switch exit, w := m.server.exits[rank], m.worldOf(rank); {
	case m.inside[rank] && m.server.all.Size() > 1:
		m.fail(rank, exit+" without calling MPI_Finalize")
	case m.inits[rank] < m.inits[w.leader]:
		m.fail(rank, fmt.Sprintf(absent, exit, w.leader))
	case m.inits[rank] == 0 && w.Awaited:
		m.fail(rank, fmt.Sprintf(absent, exit, w.Parent))
	}
}

// programLost fails the job if the rank outlives a program that has not called
// MPI_Finalize, unless every rank of its world goes on to another.
func (m *mpi) programLost(rank int) {
	s, program := m.server, m.inits[rank]
	if s.all.Size() == 1 {
		return
	}
	s.after(wrapperDelay, func() {
		_, exited := s.exits[rank]
		behind := func(peer int) bool { return m.inits[peer] <= program }
		if !exited && slices.ContainsFunc(m.worldOf(rank).members, behind) {
			m.fail(rank, s.all.NameRank(rank, 0)+
				" still runs, but its process that called MPI_Init has ended without calling MPI_Finalize")
		}
	})
}

func (m *mpi) fail(rank int, message string) {
	m.server.fail(service.Failure{Rank: rank, Code: 1, Message: message})
}
