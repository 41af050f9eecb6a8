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
	"sync/atomic"
	"time"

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
	// open returns the variables that all ranks share.
	open func() ([]string, error)
}

var errClosed = errors.New("the attempt has ended")

// NewServer returns the Server of a node.
func NewServer(node *service.Node, config Config) *Server {
	ports := &ports{node: node}
	s := &Server{node: node, config: config}
	s.programs = &programs{node: node, ports: ports, finalizes: make([]atomic.Int64, node.Job.Size())}
	s.fences = &fences{node: node, counts: map[[sha256.Size]byte]int{}}
	s.pmi = &pmiServer{node: node, ports: ports, programs: s.programs, barriers: map[int]int{}}
	s.pmix = &pmixServer{node: node, ports: ports, config: config}
	s.pmix.job.CPUs = map[int][]int{}
	s.open = sync.OnceValues(s.openPorts)
	return s
}

// RankBound records the CPUs that a rank will be bound to, if any. Calls come before the first of Prepare.
func (s *Server) RankBound(rank int, cpus []int) {
	if len(cpus) > 0 {
		s.pmix.job.CPUs[rank] = cpus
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
	shared, err := s.open()
	if err != nil {
		return nil, nil, err
	}
	// PMI comes with PMIx too, or an MPICH program would run as many worlds of one.
	environ, files, err = s.pmi.prepare(rank)
	if s.pmix.offered {
		environ = append(environ, "PMIX_RANK="+strconv.Itoa(rank))
	}
	return slices.Concat(shared, environ), files, err
}

func (s *Server) openPorts() ([]string, error) {
	if s.config.PMIPort {
		if err := s.pmi.listen(); err != nil {
			return nil, job.Errorf(job.ExitInternal, "-pmi-port: %w", err)
		}
	}
	alone, byName := s.node.Job.Size() == 1, !s.config.PMI
	if alone && !byName {
		if _, err := s.pmix.find(); err != nil {
			return nil, nil // a world of one needs no server
		}
	}
	why := "needs the flag --mpi pmix to run this program"
	if s.config.PMIx {
		settings, err := s.pmix.offer()
		if err == nil && byName {
			err = s.pmix.need()
		}
		if err == nil {
			return settings, nil
		}
		if byName {
			return nil, job.Errorf(job.ExitInternal, "--mpi pmix: the server cannot start: %w", err)
		}
		why = "has no port for PMIx: " + err.Error()
	}
	if alone {
		return nil, nil
	}
	return singletonGuard(why), nil
}

// Requests returns what the PMIx server may ask on a connection to the agent's socket.
func (s *Server) Requests(conn *service.Conn) wire.Router {
	return wire.Router{
		agentapi.TypeMPI.Handle(func(event agentapi.MPIEvent, f wire.Frame) error {
			rank, err := s.node.ClaimedRank(event.Rank)
			switch {
			case err != nil:
			case event.Kind == agentapi.MPIAbort:
				s.programs.abort(rank, event.Code, func() { conn.Reply(f.ID, nil) })
			default:
				s.programs.report(rank, event.Kind)
				conn.Reply(f.ID, nil)
			}
			return err
		}),
		agentapi.TypeFence.Handle(func(fence agentapi.Fence, f wire.Frame) error {
			reply := func(all []byte) { conn.Forward(f.ID, service.Answer{Payload: all}) }
			return s.fences.enter(fence, f.Payload, reply)
		}),
	}
}

// Close stops the PMIx server and removes what MPI programs leave. The node's context has ended by then.
func (s *Server) Close() {
	s.pmix.stop()
	s.pmi.removeMPICHSegments()
}

// falloutDelay gives the failure of a rank the time to end the job before the barrier that it left does.
const falloutDelay = 5 * time.Second

// exchange calls gathered with all parts, end to end. If the exchange fails, the ranks are left waiting and the job
// is ended: MPI libraries answer such an error with an abort, which would hide the cause.
func exchange(node *service.Node, part service.Part, data []byte, gathered func([]byte)) {
	node.Ask(service.TypeMPIExchange.Frame(part), data, func(answer service.Answer) {
		if answer.Error == nil {
			gathered(answer.Payload)
			return
		}
		time.AfterFunc(falloutDelay, func() {
			if node.Context.Err() == nil {
				node.Fail(answer.Error.Culprit, 1, "%s failed: %v", part.Operation, answer.Error)
			}
		})
	})
}

// fences numbers the PMIx fences of each set of members.
type fences struct {
	node   *service.Node
	mu     sync.Mutex
	counts map[[sha256.Size]byte]int
}

// enter has the first member on each node stand for that node.
func (f *fences) enter(fence agentapi.Fence, data []byte, gathered func([]byte)) error {
	job, members := f.node.Job, fence.Members
	if members == nil {
		members = job.RanksOn(service.AllNodes)
	}
	part := service.Part{Rank: agentapi.NoRank, Operation: "an MPI fence (PMIx)"}
	seen := map[int]bool{}
	for _, rank := range members {
		if !job.HasRank(rank) {
			return fmt.Errorf("the job has no rank %d", rank)
		}
		if node := job.Nodes[rank]; !seen[node] {
			seen[node], part.Members = true, append(part.Members, rank)
			if node == f.node.Number {
				part.Rank = rank
			}
		}
	}
	if part.Rank == agentapi.NoRank || len(data) > service.MaxGathered {
		return fmt.Errorf("the fence has no member on this node, or is over the limit of %d bytes", service.MaxGathered)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	group := sha256.Sum256(fmt.Append(nil, members))
	part.Key = fmt.Sprintf("fence %x %d", group, f.counts[group])
	f.counts[group]++
	exchange(f.node, part, data, gathered)
	return nil
}
