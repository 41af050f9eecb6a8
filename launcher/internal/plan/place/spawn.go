package place

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Unless the user gives more room, spawning may bring a node to spawnedPerCPU ranks for each CPU, or leastSpawnLimit.
const spawnedPerCPU, leastSpawnLimit = 4, 32

// universe returns MPI_UNIVERSE_SIZE: how many ranks there is room for. A machine of which nothing was said has
// room for one on each CPU.
func universe(spec *job.Spec, nodes []jobplan.Node, capacities []capacity, size int) int {
	slots := 0
	for i := range nodes {
		slots += spawnCapacity(spec, nodes[i]).slots
	}
	if len(nodes) == 1 && nodes[0].Host.Name == "" && !capacities[0].stated {
		slots = len(nodes[0].Survey.CPUs)
	}
	return cmp.Or(spec.Collectives.Universe, max(slots, size))
}

// spawnCapacity leaves out the number of ranks a node, which concerns the first world alone.
func spawnCapacity(spec *job.Spec, node jobplan.Node) capacity {
	node.Survey.PerNode = 0
	return capacityOf(spec, &node)
}

// spawnLimit lowers a node's limit to what it can bear, as a program's wrong count must not bring it down.
// Only the user raises that again. nodes is the number of the job's nodes.
func spawnLimit(spec *job.Spec, node jobplan.Node, nodes int) capacity {
	c := spawnCapacity(spec, node)
	share := (spec.Collectives.Universe + nodes - 1) / nodes
	if bearable := max(c.slots, share, spawnedPerCPU*len(node.Survey.CPUs), leastSpawnLimit); bearable < c.limit {
		c.limit, c.reason = bearable, "to raise it, give the host more slots or add -usize N"
	}
	return c
}

// Spawned returns the node of each rank of a program of MPI_Comm_spawn, whose parent is on the node home.
// The ranks fill the free slots in order, and the rest go where the fewest run beyond the slots.
// running counts each node's ranks, and gains the new ones.
func Spawned(spec *job.Spec, nodes []jobplan.Node, running []int, program *job.Program, home int) ([]int, error) {
	var allowed []int
	capacities := make([]capacity, len(nodes))
	for i := range nodes {
		capacities[i] = spawnLimit(spec, nodes[i], len(nodes))
		if len(program.Hosts) == 0 {
			allowed = append(allowed, i)
		}
	}
	for _, host := range program.Hosts {
		i := findHost(nodes, host.Name, home)
		if i < 0 {
			return nil, fmt.Errorf("the job has no host %.100s: add it to -H, --hostfile or the allocation", host.Name)
		}
		if host.Slots > 0 {
			capacities[i].slots = running[i] + host.Slots
		}
		if !slices.Contains(allowed, i) {
			allowed = append(allowed, i)
		}
	}
	room := 0
	for _, i := range allowed {
		room += max(capacities[i].limit-running[i], 0)
	}
	if first := capacities[allowed[0]]; program.Ranks > room {
		return nil, fmt.Errorf("there is room for %d more ranks, and it asks for %d: the limit on %s is %d (%s)",
			room, program.Ranks, first.name, first.limit, first.reason)
	}
	full := func(i int) bool { return running[i] >= capacities[i].limit }
	beyond := func(i int) int { return max(running[i]-capacities[i].slots, -1) }
	placed := make([]int, program.Ranks)
	for rank := range placed {
		allowed = slices.DeleteFunc(allowed, full)
		placed[rank] = slices.MinFunc(allowed, func(a, b int) int { return beyond(a) - beyond(b) })
		running[placed[rank]]++
	}
	slices.Sort(placed)
	return placed, nil
}

// findHost knows a node by the name that the user gave it, and then by its own, with or without the domain.
func findHost(nodes []jobplan.Node, name string, home int) int {
	if i := slices.IndexFunc(nodes, func(n jobplan.Node) bool { return n.Host.Name == name }); i >= 0 {
		return i
	}
	callsItself := func(n jobplan.Node) bool {
		return strings.HasPrefix(n.Survey.Hostname+".", name+".") || strings.HasPrefix(name, n.Survey.Hostname+".")
	}
	if name == "localhost" || callsItself(nodes[home]) {
		return home
	}
	return slices.IndexFunc(nodes, callsItself)
}
