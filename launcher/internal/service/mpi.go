package service

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// falloutDelay gives the failure of a rank the time to end the job before the
// barrier that it deserted does.
const falloutDelay = 5 * time.Second

// cleanExit is how the launcher describes a rank that has not failed by itself.
var cleanExit = process.Exit{}.String()

// mpiState is a node's part of MPI's start-up.
type mpiState struct {
	// ctx ends when the node closes.
	ctx    context.Context
	cancel context.CancelFunc

	// The first Prepare sets the next five.
	wiring    sync.Once
	wiringErr error
	// settings are the variables that all ranks share.
	settings    []string
	pmixOffered bool
	pmiAddress  string
	pmix        pmixServer
	// admitted holds the sockets that the ports have let in, as /proc names them.
	admitted sync.Map

	// The node's lock guards the rest.
	values map[string]string
	// barriers and finalizes count each rank's requests.
	barriers, finalizes map[int]int
	// merged counts the PMI barriers whose puts are in values.
	merged int
	// fences counts the PMIx fences of each set of members.
	fences map[[sha256.Size]byte]int
}

func (m *mpiState) open() {
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.barriers, m.finalizes, m.pmix.job.CPUs = map[int]int{}, map[int]int{}, map[int][]int{}
}

func (m *mpiState) close() {
	m.cancel()
	m.pmix.stop()
}

// closeWithNode closes c when the node closes, unless the result is called first.
func (n *Node) closeWithNode(c io.Closer) (release func() bool) {
	return context.AfterFunc(n.mpi.ctx, func() { _ = c.Close() }) // its user notices
}

// RankBound records the CPUs that a rank will be bound to, if any. Calls come before the first of Prepare.
func (n *Node) RankBound(rank int, cpus []int) {
	if len(cpus) > 0 {
		n.mpi.pmix.job.CPUs[rank] = cpus
	}
}

// Prepare returns what a rank needs for MPI: NAME=value pairs to set, and files
// for descriptors 3 and up, where nil leaves one closed. The caller closes the files.
func (n *Node) Prepare(rank int) (environ []string, files []*os.File, err error) {
	if !n.config.PMI && !n.config.PMIx {
		return nil, nil, nil
	}
	if n.mpi.wiring.Do(func() { n.mpi.wiringErr = n.wireMPI() }); n.mpi.wiringErr != nil {
		return nil, nil, n.mpi.wiringErr
	}
	// PMI comes with PMIx too, or an MPICH program would run as many worlds of one.
	environ, files, err = n.openPMI(rank)
	if n.mpi.pmixOffered {
		environ = append(environ, "PMIX_RANK="+strconv.Itoa(rank))
	}
	return slices.Concat(n.mpi.settings, environ), files, err
}

// wireMPI opens the ports that the node's ranks share.
func (n *Node) wireMPI() error {
	var err error
	if n.config.PMIPort {
		if n.mpi.pmiAddress, err = n.listenOnLoopback(n.servePMIPort); err != nil {
			return job.Errorf(job.ExitInternal, "-pmi-port: %w", err)
		}
	}
	alone, byName := n.job.size() == 1, !n.config.PMI
	if alone && !byName {
		if _, err := n.findPMIx(); err != nil {
			return nil // a world of one needs no server
		}
	}
	why := "needs the flag --mpi pmix to run this program"
	if n.config.PMIx {
		n.mpi.settings, err = n.offerPMIx()
		if err == nil && byName {
			err = n.needPMIx()
		}
		if n.mpi.pmixOffered = err == nil; n.mpi.pmixOffered {
			return nil
		}
		if byName {
			return job.Errorf(job.ExitInternal, "--mpi pmix: the server cannot start: %w", err)
		}
		why = "has no port for PMIx: " + err.Error()
	}
	if !alone {
		n.mpi.settings = singletonGuard(why)
	}
	return nil
}

// mpiEvent needs the lock.
func (n *Node) mpiEvent(event agentapi.MPIEvent) error {
	if _, err := n.localRank(event.Rank); err != nil {
		return err
	}
	if event.Kind == agentapi.MPIFinalize {
		n.mpi.finalizes[event.Rank]++
	}
	if event.Kind == agentapi.MPIInit {
		n.watchPortClient(event.Rank)
	}
	if event.Kind != agentapi.MPIAbort {
		n.tell(linkMPI, event)
		return nil
	}
	code := event.Code & 0xff
	if code == 0 && event.Code != 0 {
		code = 1 // a failure must not turn into success
	}
	n.tell(linkFail, Failure{Rank: event.Rank, Code: code, Message: fmt.Sprintf(
		"%s called MPI_Abort with code %d", n.nameRank(event.Rank), event.Code)})
	return nil
}

// mpiExchange needs the lock, and calls gathered with it. If the exchange fails,
// the ranks are left waiting and the job is ended: MPI libraries answer such an
// error with an abort, which would hide the cause.
func (n *Node) mpiExchange(part exchangePart, data []byte, gathered func(answer, []byte)) {
	part.World = mpiWorld
	n.ask(linkExchange, part, data, func(a answer, payload []byte) {
		if a.Error == nil {
			gathered(a, payload)
			return
		}
		n.tasks.Go(func() {
			select {
			case <-n.done:
			case <-time.After(falloutDelay):
				n.tell(linkFail, Failure{Rank: a.Error.Culprit, Code: 1, Message: fmt.Sprintf(
					"%s failed: %s", part.Operation, a.Error.Message)})
			}
		})
	})
}

// fence has the first member on each node stand for that node.
func (n *Node) fence(c *client, f wire.Frame, request agentapi.Fence) error {
	members := request.Members
	if members == nil {
		members = n.job.allRanks()
	}
	part := exchangePart{Rank: agentapi.NoRank, Operation: "an MPI fence (PMIx)"}
	seen := map[int]bool{}
	for _, rank := range members {
		if !n.job.hasRank(rank) {
			return refusal("the job has no rank %d", rank)
		}
		if node := n.job.Nodes[rank]; !seen[node] {
			seen[node], part.Members = true, append(part.Members, rank)
			if node == n.config.Node {
				part.Rank = rank
			}
		}
	}
	if part.Rank == agentapi.NoRank || len(f.Payload) > maxGathered {
		return refusal("the fence has no member on this node, or is over the limit of %d bytes", maxGathered)
	}
	if n.mpi.fences == nil {
		n.mpi.fences = map[[sha256.Size]byte]int{}
	}
	group := sha256.Sum256(fmt.Append(nil, members))
	part.Key = fmt.Sprintf("fence %x %d", group, n.mpi.fences[group])
	n.mpi.fences[group]++
	n.mpiExchange(part, f.Payload, func(_ answer, payload []byte) {
		c.out.post(wire.Frame{Type: string(agentapi.TypeReply), ID: f.ID, Payload: payload})
	})
	return nil
}
