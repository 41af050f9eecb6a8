package service

import (
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// Requests to the job server for MPI's dynamic processes. They are as in package agentapi.
const (
	TypeSpawn wire.Message[agentapi.Spawn] = Prefix + "spawn"
	TypeName  wire.Message[agentapi.Name]  = Prefix + "name"
	// TypeFetch goes on to the rank's node with a new ID, which TypeFetched brings back with the payload.
	TypeFetch wire.Message[int] = Prefix + "fetch"
	// TypeFetched says why there is no payload, or is empty.
	TypeFetched wire.Message[string] = Prefix + "fetched"
)

// MPIWorld is the ranks of one MPI_COMM_WORLD. They have consecutive numbers in the job.
type MPIWorld struct {
	// Number is 0 for the ranks that the job starts with. Each spawn takes the next, also if it fails.
	Number int
	// First is the number that the world's rank 0 has in the job.
	First int
	// Nodes and Apps are as in [Job], by rank in the world. Hosts names all of the job's nodes.
	Nodes, Apps []int
	Hosts       []string
	// These are as in agentapi.Spawn.
	Parent  int
	Values  map[string]string
	Awaited bool
}

// FirstWorld returns the world that the job starts with.
func (j *Job) FirstWorld() *MPIWorld {
	return &MPIWorld{Nodes: j.Nodes, Apps: j.Apps, Hosts: j.Hosts, Parent: agentapi.NoRank}
}

// With returns a job that also has the ranks of a spawned world, for whatever shows or names ranks.
func (j *Job) With(w *MPIWorld) *Job {
	grown := *j
	grown.Nodes, grown.Hosts = slices.Concat(j.Nodes, w.Nodes), w.Hosts
	return &grown
}

// Size returns the number of ranks.
func (w *MPIWorld) Size() int { return len(w.Nodes) }

// App returns the program number of a rank, given its number in the job.
func (w *MPIWorld) App(rank int) int {
	if w.Apps == nil {
		return 0
	}
	return w.Apps[rank-w.First]
}

// RanksOn returns the job's numbers of the ranks on a node, or on [AllNodes], in ascending order.
func (w *MPIWorld) RanksOn(node int) []int {
	ranks := (&Job{Nodes: w.Nodes}).RanksOn(node)
	for i := range ranks {
		ranks[i] += w.First
	}
	return ranks
}

// AddWorld adds the ranks of a world that is about to start.
func (n *Node) AddWorld(w *MPIWorld) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.all = n.all.With(w)
	for _, number := range w.RanksOn(n.Number) {
		n.spawned = append(n.spawned, n.newRank(number))
	}
}

// Describe is [Job.Describe], with the ranks that have been spawned.
func (n *Node) Describe(clock *Clock) agentapi.JobInfo {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.all.Describe(clock)
}

// AllRanks returns Ranks, followed by those that have been spawned.
func (n *Node) AllRanks() []*Rank {
	n.mu.Lock()
	defer n.mu.Unlock()
	return append(slices.Clip(n.Ranks), n.spawned...)
}

func (n *Node) spawnedRank(number int) *Rank {
	n.mu.Lock()
	defer n.mu.Unlock()
	if i, found := slices.BinarySearchFunc(n.spawned, number, func(r *Rank, n int) int { return r.Number - n }); found {
		return n.spawned[i]
	}
	return nil
}
