// Package pmixproc is the life cycle of gorun-plugin-pmix: [Start] is the agent's side, and [Serve] the server's.
//
// The two share a socket. The agent writes a [Job] as JSON, the server answers with its address, and the
// agent closes the socket to stop it. In between, the server answers the requests of requests.go on
// it, and is a client of package agentapi.
package pmixproc

import (
	"strconv"
	"strings"
)

// Job is what a node's server is told at first.
type Job struct {
	// Secret is the namespace of the first world, and begins all others.
	Secret string
	// Socket is the agent's, and Dir an empty folder that the agent removes.
	Socket, Dir string
	// Node and Host are this node's number and name.
	Node int
	Host string
	// Universe is MPI_UNIVERSE_SIZE.
	Universe int
	Worlds   []World
}

// World is one MPI_COMM_WORLD, which may have no ranks on this node. It numbers its ranks from 0.
type World struct {
	// Number is 0 unless the world is spawned. First is the number that its rank 0 has in the job.
	Number, First int
	// Hosts holds each node's name, no two alike.
	Hosts []string
	// Nodes and Apps hold each rank's node and program number.
	Nodes, Apps []int
	// Oversubscribed says that this node has more ranks than CPUs.
	Oversubscribed bool
	// CPUs holds the bindings of this node's ranks, by rank. Those that are not bound have none.
	CPUs map[int][]int
}

// Member is a rank of the world with that number.
type Member struct{ World, Rank int }

// Namespace names a world. Open MPI 5 tells worlds apart by a number after an @, and by 16 bits of a hash otherwise.
func (j *Job) Namespace(world int) string {
	if world == 0 {
		return j.Secret
	}
	return j.Secret + "@" + strconv.Itoa(world)
}

// ServerNamespace names the servers, whose ranks are the nodes' numbers.
func (j *Job) ServerNamespace() string { return j.Secret + "-server" }

// Programs returns each program's lowest rank, and how many ranks it has.
func (w *World) Programs() (firsts, sizes []int) {
	for rank, app := range w.Apps {
		for len(sizes) <= app {
			firsts, sizes = append(firsts, rank), append(sizes, 0)
		}
		sizes[app]++
	}
	return firsts, sizes
}

// List writes numbers with a separator between them.
func List(numbers []int, separator string) string {
	texts := make([]string, len(numbers))
	for i, number := range numbers {
		texts[i] = strconv.Itoa(number)
	}
	return strings.Join(texts, separator)
}
