// Package pmixproc is the life cycle of gorun-plugin-pmix: [Start] is the agent's side, and [Serve] the server's.
//
// The two share a socket. The agent writes a [Job] as JSON, the server answers with its address, and the
// agent closes the socket to stop it. In between, the server is a client of package agentapi.
package pmixproc

import (
	"strconv"
	"strings"
)

// Job is what a node's server is told.
type Job struct {
	Namespace string
	// Socket is the agent's, and Dir an empty folder that the agent removes.
	Socket, Dir string
	// Node is this node's number. Hosts holds each node's name, no two alike.
	Node  int
	Hosts []string
	// Nodes and Apps hold each rank's node and program number.
	Nodes, Apps []int
	// Oversubscribed says that this node has more ranks than CPUs.
	Oversubscribed bool
	// CPUs holds the bindings of this node's ranks, by rank. Those that are not bound have none.
	CPUs map[int][]int
}

// ServerNamespace names the servers, whose ranks are the nodes' numbers.
func (j *Job) ServerNamespace() string { return j.Namespace + "-server" }

// Programs returns each program's lowest rank, and how many ranks it has.
func (j *Job) Programs() (firsts, sizes []int) {
	for rank, app := range j.Apps {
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
