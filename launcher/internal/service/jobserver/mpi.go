package jobserver

import (
	"fmt"
	"slices"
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
	inits     map[int]int // by rank
	inside    map[int]bool
	// leader has called MPI_Init most often.
	leader int
	// finished holds the ranks that have ended with status 0.
	finished []int
}

func mpiFeature(s *Server) feature {
	m := &mpi{server: s, exchanges: newGroup(s, s.everyone), inits: map[int]int{}, inside: map[int]bool{}}
	return feature{routes: m.routes, rankExited: m.rankExited}
}

func (m *mpi) routes(node int) wire.Router {
	return wire.Router{
		service.TypeMPI.To(m.event),
		service.TypeMPIExchange.Handle(func(part service.Part, f wire.Frame) error {
			return m.exchanges.add(ticket{node, f.ID}, part, f.Payload)
		}),
	}
}

func (m *mpi) event(event agentapi.MPIEvent) {
	switch rank := event.Rank; {
	case !m.server.job.HasRank(rank):
	case event.Kind == agentapi.MPILost:
		m.programLost(rank)
	case event.Kind != agentapi.MPIInit:
		m.inside[rank] = false
	default:
		m.inside[rank] = true
		m.inits[rank]++
		if rank == m.leader || m.inits[rank] > m.inits[m.leader] {
			m.leader = rank
			for _, finished := range m.finished {
				m.failIfAwaited(finished)
			}
		}
	}
}

func (m *mpi) rankExited(exit service.Exit) {
	m.exchanges.depart(exit.Departure)
	if exit.Clean {
		m.finished = append(m.finished, exit.Rank)
		m.failIfAwaited(exit.Rank)
	}
}

// failIfAwaited fails the job if others wait in MPI for a rank that has finished.
func (m *mpi) failIfAwaited(rank int) {
	switch exit := m.server.exits[rank]; {
	case m.inside[rank] && m.server.job.Size() > 1:
		m.fail(rank, exit+" without calling MPI_Finalize")
	case m.inits[rank] < m.inits[m.leader]:
		m.fail(rank, fmt.Sprintf("%s without calling MPI_Init, where rank %d waits for it", exit, m.leader))
	}
}

// programLost fails the job if the rank outlives a program that has not called
// MPI_Finalize, unless every rank goes on to another.
func (m *mpi) programLost(rank int) {
	s, program := m.server, m.inits[rank]
	if s.job.Size() == 1 {
		return
	}
	s.after(wrapperDelay, func() {
		_, exited := s.exits[rank]
		if !exited && slices.ContainsFunc(s.everyone, func(peer int) bool { return m.inits[peer] <= program }) {
			m.fail(rank, s.job.NameRank(rank, 0)+
				" still runs, but its process that called MPI_Init has ended without calling MPI_Finalize")
		}
	})
}

func (m *mpi) fail(rank int, message string) {
	m.server.fail(service.Failure{Rank: rank, Code: 1, Message: message})
}
