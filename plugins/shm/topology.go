package shm

import (
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// topology says where a communicator's ranks are. Its nodes are numbered from 0, in the job's order.
type topology struct {
	rank int
	// nodes lists each node's ranks in order. home is this rank's node, and neighbours its list.
	nodes      [][]int
	home       int
	neighbours []int
	seats      []seat // by rank
	// turns[t][i] is the t-th rank of the communicator for which neighbour i is the delegate, or noRank.
	turns [][]int
}

// seat is a rank's node, and its index in that node's list.
type seat struct{ node, index int }

const noRank = -1

func newTopology(group backend.Group, worldNodes []int) topology {
	var numbers []int
	for _, worldRank := range group.Members {
		numbers = append(numbers, worldNodes[worldRank])
	}
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)

	t := topology{rank: group.Rank, nodes: make([][]int, len(numbers))}
	for rank, worldRank := range group.Members {
		n, _ := slices.BinarySearch(numbers, worldNodes[worldRank])
		t.seats = append(t.seats, seat{n, len(t.nodes[n])})
		t.nodes[n] = append(t.nodes[n], rank)
	}
	t.home = t.seats[t.rank].node
	t.neighbours = t.nodes[t.home]

	taken := make([]int, len(t.neighbours))
	for rank := range t.seats {
		i := t.seats[t.delegate(rank, t.home)].index
		if taken[i] == len(t.turns) {
			t.turns = append(t.turns, slices.Repeat([]int{noRank}, len(t.neighbours)))
		}
		t.turns[taken[i]][i] = rank
		taken[i]++
	}
	return t
}

func (t *topology) isNeighbour(rank int) bool { return t.seats[rank].node == t.home }

// delegate returns the rank that talks to rank on behalf of a node. On its own node that is rank itself.
func (t *topology) delegate(rank, node int) int {
	return t.nodes[node][t.seats[rank].index%len(t.nodes[node])]
}
