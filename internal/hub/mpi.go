package hub

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/control"
	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/internal/procs"
	"github.com/gorun-hpc/gorun/internal/wire"
)

// singletonGuard stops an Open MPI program that has no PMIx server, and would
// otherwise run as many worlds of one. No component has this name, so MPI_Init
// fails and prints it. Other MPIs ignore it.
var singletonGuard = []string{
	"OMPI_MCA_pml=gorun needs the flag --mpi pmix to run this program",
	// Version 4 would start a daemon to print it, and that at times loses the text.
	"OMPI_MCA_ess_singleton_isolated=1",
}

// falloutDelay gives the failure of a rank the time to end the job before the
// barrier that it deserted does.
const falloutDelay = 5 * time.Second

// cleanExit is how the launcher describes a rank that has not failed by itself.
var cleanExit = procs.Exit{}.String()

// mpiState is a node's part of MPI's start-up.
type mpiState struct {
	pmixOnce sync.Once
	pmix     *pmixServer
	pmixErr  error

	// The node's lock guards the rest.
	values map[string]string
	// merged counts the PMI barriers whose puts are in values.
	merged int
	// fences counts the PMIx fences of each set of members.
	fences map[[sha256.Size]byte]int
}

// Prepare returns what a rank needs for MPI: NAME=value pairs to set, and files
// for descriptors 3 and up, where nil leaves one closed. The caller closes the files.
func (n *Node) Prepare(rank int) (environ []string, files []*os.File, err error) {
	if !n.config.PMI && !n.config.PMIx {
		return nil, nil, nil
	}
	if n.config.PMIx {
		n.mpi.pmixOnce.Do(func() { n.mpi.pmix, n.mpi.pmixErr = n.startPMIx() })
	}
	switch {
	case n.mpi.pmix != nil:
		environ = n.mpi.pmix.environs[rank]
	case !n.config.PMI: // PMIx was asked for by name
		return nil, nil, job.Errorf(job.ExitInternal, "--mpi pmix: %w", n.mpi.pmixErr)
	case n.job.size() > 1:
		environ = singletonGuard
	}
	// PMI comes with PMIx too, or an MPICH program would run as many worlds of one.
	variables, files, err := n.openPMI(rank)
	return slices.Concat(environ, variables), files, err
}

// mpiEvent needs the lock.
func (n *Node) mpiEvent(event control.MPIEvent) error {
	if _, err := n.localRank(event.Rank); err != nil {
		return err
	}
	if event.Kind != control.MPIAbort {
		n.tell(linkMPI, event)
		return nil
	}
	code := event.Code & 0xff
	if code == 0 && event.Code != 0 {
		code = 1 // a failure must not turn into success
	}
	n.tell(linkFail, Failure{Rank: event.Rank, Code: code, Message: fmt.Sprintf("%s called MPI_Abort with code %d", n.nameRank(event.Rank), event.Code)})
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
				n.tell(linkFail, Failure{Rank: a.Error.Culprit, Code: 1, Message: part.Operation + " failed: " + a.Error.Message})
			}
		})
	})
}

// fence has the first member on each node stand for that node.
func (n *Node) fence(c *client, f wire.Frame, request control.Fence) error {
	members := request.Members
	if members == nil {
		members = n.job.allRanks()
	}
	part := exchangePart{Rank: control.NoRank, Operation: "an MPI fence (PMIx)"}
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
	if part.Rank == control.NoRank || len(f.Payload) > maxGathered {
		return refusal("the fence has no member on this node, or is over the limit of %d bytes", maxGathered)
	}
	if n.mpi.fences == nil {
		n.mpi.fences = map[[sha256.Size]byte]int{}
	}
	group := sha256.Sum256(fmt.Append(nil, members))
	part.Key = fmt.Sprintf("fence %x %d", group, n.mpi.fences[group])
	n.mpi.fences[group]++
	n.mpiExchange(part, f.Payload, func(_ answer, payload []byte) {
		c.out.post(wire.Frame{Type: control.TypeReply, ID: f.ID, Payload: payload})
	})
	return nil
}

// mpiRoll finds the rank that ends with status 0 and so leaves an MPI program
// hanging: MPI_Init and MPI_Finalize are collective. A rank that fails ends the job by itself.
type mpiRoll struct {
	inits  map[int]int // by rank
	inside map[int]bool
	// leader has called MPI_Init most often.
	leader int
	// finished holds the ranks that have ended with status 0.
	finished []int
}

func (c *Center) mpiEvent(event control.MPIEvent) {
	roll := &c.mpi
	if roll.inits == nil {
		roll.inits, roll.inside, roll.leader = map[int]int{}, map[int]bool{}, event.Rank
	}
	if roll.inside[event.Rank] = event.Kind == control.MPIInit; !roll.inside[event.Rank] {
		return
	}
	roll.inits[event.Rank]++
	if roll.inits[event.Rank] > roll.inits[roll.leader] {
		roll.leader = event.Rank
	}
	if event.Rank == roll.leader {
		for _, rank := range roll.finished {
			c.failIfMPIDeserted(rank)
		}
	}
}

func (c *Center) mpiRankFinished(rank int) {
	c.mpi.finished = append(c.mpi.finished, rank)
	c.failIfMPIDeserted(rank)
}

func (c *Center) failIfMPIDeserted(rank int) {
	switch roll := &c.mpi; {
	case roll.inside[rank] && c.job.size() > 1:
		c.fail(Failure{Rank: rank, Code: 1, Message: c.exits[rank] + " without calling MPI_Finalize"})
	case roll.inits[rank] < roll.inits[roll.leader]:
		c.fail(Failure{Rank: rank, Code: 1, Message: fmt.Sprintf("%s without calling MPI_Init, where rank %d waits for it", c.exits[rank], roll.leader)})
	}
}
