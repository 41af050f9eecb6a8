package jobserver

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// spawns passes MPI_Comm_spawn on to the coordinator, and requests for a rank's addresses to that rank's node.
type spawns struct {
	server    *Server
	lastFetch uint32
	fetches   map[uint32]ticket
}

func spawnFeature(server *Server) feature {
	return feature{routes: (&spawns{server: server, fetches: map[uint32]ticket{}}).routes}
}

func (s *spawns) routes(node int) wire.Router {
	return wire.Router{
		service.TypeSpawn.Handle(func(request agentapi.Spawn, f wire.Frame) error {
			return s.spawn(ticket{node, f.ID}, request)
		}),
		service.TypeFetch.Handle(func(rank int, f wire.Frame) error {
			if !s.server.all.HasRank(rank) {
				return fmt.Errorf("the job has no rank %d", rank)
			}
			s.lastFetch++
			s.fetches[s.lastFetch] = ticket{node, f.ID}
			s.server.out[s.server.all.Nodes[rank]].Put(service.TypeFetch.Frame(rank).With(s.lastFetch, nil))
			return nil
		}),
		service.TypeFetched.Handle(func(problem string, f wire.Frame) error {
			answer := service.Answer{Payload: f.Payload}
			if problem != "" {
				answer.Error = service.AsError(errors.New(problem))
			}
			if asker, found := s.fetches[f.ID]; found {
				delete(s.fetches, f.ID)
				s.server.answer([]ticket{asker}, answer)
			}
			return nil
		}),
	}
}

func (s *spawns) spawn(t ticket, request agentapi.Spawn) error {
	server := s.server
	if server.config.Spawn == nil || !server.all.HasRank(request.Parent) {
		return errors.New("this job cannot spawn ranks")
	}
	server.config.Spawn(request, func(world int, err error) {
		server.whileOpen(func() {
			if err == nil {
				server.reply(world, nil, t)
			} else {
				server.answer([]ticket{t}, service.Answer{Error: service.AsError(err)})
			}
		})
	})
	return nil
}

// AddNodes makes room for that many more nodes, which have no ranks yet.
func (s *Server) AddNodes(count int) {
	s.whileOpen(func() {
		for range count {
			s.addNode()
		}
	})
}

func (s *Server) addNode() {
	node := len(s.routers)
	var router wire.Router
	for _, f := range s.features {
		router = append(router, f.routes(node)...)
	}
	s.routers = append(s.routers, router)
	s.out = append(s.out, queue.New(func(f wire.Frame) { s.config.Send(node, f) }))
}

// AddWorld adds ranks that are about to be spawned. They take part in MPI alone, and are shown with the others.
func (s *Server) AddWorld(w *service.MPIWorld) {
	s.whileOpen(func() {
		s.all = s.all.With(w)
		s.mpi.addWorld(w)
	})
}
