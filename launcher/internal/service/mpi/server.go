// Package mpi starts MPI programs on one node. It serves PMI-1 itself, and PMIx
// through gorun-plugin-pmix. Barriers and fences go through the job server.
package mpi

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Config configures a [Server].
type Config struct {
	// PMI and PMIx say which wiring MPI programs get.
	PMI, PMIx bool
	// PMIPort serves PMI on a port, in place of an inherited socket.
	PMIPort bool
	// Environ is the job's environment, from which the PMIx server takes its settings.
	Environ []string
	// Secret is what the job's nodes share. It is empty on one node.
	Secret []byte
	// Reaper is the agent's, for the PMIx server.
	Reaper *process.Reaper
}

// Server is a node's part of MPI's start-up. It opens nothing before the first Prepare.
type Server struct {
	node     *service.Node
	config   Config
	programs *programs
	pmi      *pmiServer
	pmix     *pmixServer
	fences   *fences
	worlds   *worlds
	// open opens the ports, and returns why ranks get no PMIx, if they do not.
	open func() (withoutPMIx string, err error)
}

var errClosed = errors.New("the attempt has ended")

// NewServer returns the Server of a node.
func NewServer(node *service.Node, config Config) *Server {
	ports := &ports{node: node}
	s := &Server{node: node, config: config, worlds: &worlds{}}
	s.worlds.add(s.newWorld(node.Job.FirstWorld(), len(node.Ranks)))
	s.programs = &programs{node: node, ports: ports, finalizes: map[int]int{}}
	s.fences = &fences{node: node, worlds: s.worlds, counts: map[[sha256.Size]byte]int{}}
	s.pmi = &pmiServer{node: node, worlds: s.worlds, ports: ports, programs: s.programs}
	s.pmix = &pmixServer{node: node, worlds: s.worlds, ports: ports, programs: s.programs, config: config}
	s.open = sync.OnceValues(s.openPorts)
	return s
}

// RankBound records the CPUs that a rank will be bound to, if any. Calls come before the first of Prepare.
func (s *Server) RankBound(rank int, cpus []int) {
	if len(cpus) > 0 {
		s.worlds.of(rank).cpus[rank] = cpus
	}
}

// Prepare returns what a rank needs for MPI: NAME=value pairs to set, and files
// for descriptors 3 and up, where nil leaves one closed. The caller closes the files.
func (s *Server) Prepare(rank int) (environ []string, files []*os.File, err error) {
	if !s.config.PMI && !s.config.PMIx {
		return nil, nil, nil
	}
	if s.node.Context.Err() != nil {
		return nil, nil, errClosed
	}
	w := s.worlds.of(rank)
	shared, err := w.settings()
	if err != nil {
		return nil, nil, err
	}
	// PMI comes with PMIx too, or an MPICH program would run as many worlds of one.
	environ, files, err = s.pmi.prepare(w, rank)
	if s.pmix.address != "" {
		environ = append(environ, "PMIX_RANK="+strconv.Itoa(rank-w.First))
	}
	return slices.Concat(shared, environ), files, err
}

// settings returns the variables that the ranks of a world share.
func (s *Server) settings(w *world) ([]string, error) {
	switch withoutPMIx, err := s.open(); {
	case err != nil:
		return nil, err
	case withoutPMIx == "":
		return s.pmix.clientSettings(w.describe()), nil
	case w.Size() == 1:
		return nil, nil
	default:
		return singletonGuard(withoutPMIx), nil
	}
}

func (s *Server) openPorts() (withoutPMIx string, err error) {
	if s.config.PMIPort {
		if err := s.pmi.listen(); err != nil {
			return "", job.Errorf(job.ExitInternal, "-pmi-port: %w", err)
		}
	}
	if !s.config.PMIx {
		return "needs the flag --mpi pmix to run this program", nil
	}
	byName := !s.config.PMI
	if s.node.Job.Size() == 1 && !byName {
		if _, err := s.pmix.find(); err != nil {
			return "has no gorun-plugin-pmix", nil // which a world of one does not need
		}
	}
	if err = s.pmix.offer(); err == nil && byName {
		err = s.pmix.need()
	}
	switch {
	case err == nil:
		return "", nil
	case byName:
		return "", job.Errorf(job.ExitInternal, "--mpi pmix: the server cannot start: %w", err)
	}
	return "has no port for PMIx: " + err.Error(), nil
}

// Requests returns what the PMIx server may ask on a connection to the agent's socket.
func (s *Server) Requests(conn *service.Conn) wire.Router {
	return append(s.dynamicRequests(conn),
		agentapi.TypeMPI.Handle(func(event agentapi.MPIEvent, f wire.Frame) error {
			rank := s.node.Rank(event.Rank)
			switch {
			case rank == nil:
				return fmt.Errorf("rank %d does not run on this node", event.Rank)
			case event.Kind == agentapi.MPIAbort:
				s.programs.abort(rank, event.Code, func() { conn.Reply(f.ID, nil) })
			default:
				s.programs.report(rank, event.Kind)
				conn.Reply(f.ID, nil)
			}
			return nil
		}),
		agentapi.TypeFence.Handle(func(fence agentapi.Fence, f wire.Frame) error {
			reply := func(all []byte) { conn.Forward(f.ID, service.Answer{Payload: all}) }
			return s.fences.enter(fence, f.Payload, reply)
		}),
	)
}

// Close stops the PMIx server and removes what MPI programs leave. The node's context has ended by then.
func (s *Server) Close() {
	s.pmix.stop()
	for _, w := range s.worlds.all() {
		w.space.removeSegments(s.node.Number)
	}
}
