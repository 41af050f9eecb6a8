package mpi

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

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
	worlds *worlds
	mu     sync.Mutex
	counts map[[sha256.Size]byte]int
}

// enter has the first member on each node stand for that node.
func (f *fences) enter(fence agentapi.Fence, data []byte, gathered func([]byte)) error {
	members := fence.Members
	if members == nil {
		members = f.node.Job.RanksOn(service.AllNodes)
	}
	part := service.Part{Rank: agentapi.NoRank, Operation: "an MPI fence (PMIx)"}
	seen := map[int]bool{}
	for _, rank := range members {
		w := f.worlds.of(rank)
		if w == nil {
			return fmt.Errorf("the job has no rank %d", rank)
		}
		if node := w.Nodes[rank-w.First]; !seen[node] {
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
	group := sha256.Sum256(fmt.Append(nil, members, fence.Group))
	part.Key = fmt.Sprintf("fence %x %d", group, f.counts[group])
	f.counts[group]++
	exchange(f.node, part, data, gathered)
	return nil
}
