// Package place spreads a job's ranks over nodes, CPUs and devices, and chooses their backend.
// It does no I/O: all that it knows of a node is in that node's survey.
package place

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Ranks spreads the job's ranks over nodes, and chooses the backend and the MPI wiring.
func Ranks(spec *job.Spec, nodes []jobplan.Node) (jobplan.Plan, error) {
	if len(nodes) == 0 {
		return jobplan.Plan{}, job.Usagef("the job has no node")
	}
	capacities := make([]capacity, len(nodes))
	for i := range nodes {
		capacities[i] = capacityOf(spec, &nodes[i])
	}
	turns := turnsOf(spec, nodes)
	slots := countSlots(capacities, turns)
	p := jobplan.Plan{ProgramSizes: programSizes(spec, slots, turns != nil || anyStated(capacities))}
	for _, size := range p.ProgramSizes {
		p.Size += size
	}
	if spec.Layout.PerNodeIsExact && p.Size != slots {
		return jobplan.Plan{},
			job.Usagef("-np asks for %d ranks, but --nproc-per-node or PET_NPROC_PER_NODE makes %d: "+
				"drop one of them", p.Size, slots)
	}
	byNode, err := spread(spec, capacities, turns, &p)
	if err != nil {
		return jobplan.Plan{}, err
	}
	if spec.Rendezvous.MaxNodes > 1 && len(byNode) < len(nodes) {
		return jobplan.Plan{}, job.Usagef("%d ranks leave some of the %d nodes of --nnodes without one: "+
			"use --nproc-per-node", p.Size, len(nodes))
	}
	p.Universe = universe(spec, nodes, capacities, p.Size)
	nodes = nodes[:len(byNode)]
	for i, ranks := range byNode {
		p.Nodes = append(p.Nodes,
			jobplan.PlacedNode{Name: capacities[i].name, Role: nodes[i].Survey.Role, Ranks: ranks})
		for _, note := range nodes[i].Survey.Notes {
			if !slices.Contains(p.Notes, note) {
				p.Notes = append(p.Notes, note)
			}
		}
	}
	if err := chooseBackend(spec, nodes, &p); err != nil {
		return jobplan.Plan{}, err
	}
	chooseMPI(spec, nodes, &p)
	return p, check(spec, nodes, &p)
}

// capacity is how many ranks a node takes.
type capacity struct {
	name string
	// slots is its share without -np. stated says that the user or the scheduler gave the number.
	slots  int
	stated bool
	// limit may not be passed, for the given reason.
	limit  int
	reason string
}

func capacityOf(spec *job.Spec, node *jobplan.Node) capacity {
	s := &node.Survey
	r := capacity{name: cmp.Or(node.Host.Name, s.Hostname), limit: cmp.Or(s.MaxRanks, job.MaxRanksPerNode),
		reason: cmp.Or(s.Limit, "gorun's limit for one node")}
	lower := func(limit int, reason string) {
		if limit > 0 && limit < r.limit {
			r.limit, r.reason = limit, reason
		}
	}
	cpus := len(s.Parts[job.UnitCore])
	if spec.Layout.HardwareThreads {
		cpus = len(s.CPUs)
	}
	hostSlots := cmp.Or(node.Host.Slots, spec.Nodes.DefaultSlots)
	mentions := node.Host.Mentions
	if SlotsAreCores(spec) && len(mentions) == 1 && mentions[0].Slots == 0 && len(s.Devices.List) == 0 {
		hostSlots = cpus
	}
	r.slots = cmp.Or(s.PerNode, hostSlots)
	if r.stated = r.slots > 0; !r.stated {
		r.slots = max(len(s.Devices.List), 1)
		if spec.Map != nil {
			r.slots = cmp.Or(len(s.Devices.List), len(s.CPUs))
		}
	}
	if spec.Nodes.Dialect != job.DialectHydra { // -ppn counts for each turn
		lower(s.PerNode, "the number of ranks a node that was asked for; --nodes counts nodes")
	}
	lower(node.Host.MaxSlots, "its max_slots")
	if spec.Layout.NoOversubscribe {
		lower(cmp.Or(hostSlots, cpus), "its slots, under --nooversubscribe")
	}
	return r
}

// SlotsAreCores reports whether a host file's bare names stand for a slot a core, as they do to Open MPI.
func SlotsAreCores(spec *job.Spec) bool {
	nodes := &spec.Nodes
	return spec.Style == job.StyleMpirun && nodes.Dialect == job.DialectOpenMPI && nodes.HostFile != "" &&
		nodes.DefaultSlots == 0
}

func anyStated(capacities []capacity) bool {
	return slices.ContainsFunc(capacities, func(r capacity) bool { return r.stated })
}

// countSlots counts those of Hydra's turns, if there are any, else those of the nodes.
func countSlots(capacities []capacity, turns []turn) (slots int) {
	for _, t := range turns {
		slots += t.Slots
	}
	for i := 0; turns == nil && i < len(capacities); i++ {
		slots += capacities[i].slots
	}
	return slots
}

// programSizes gives a program without -np every slot. One of several gets a single rank,
// except that MPI's launchers give each all the slots that were stated.
func programSizes(spec *job.Spec, slots int, stated bool) []int {
	if len(spec.Programs) > 1 && (!stated || spec.Style != job.StyleMpirun) {
		slots = 1
	}
	sizes := make([]int, len(spec.Programs))
	for i, program := range spec.Programs {
		sizes[i] = cmp.Or(program.Ranks, slots)
	}
	return sizes
}

// spread returns each node's ranks, without the nodes at the end that run none.
func spread(spec *job.Spec, capacities []capacity, turns []turn, p *jobplan.Plan) ([][]int, error) {
	if turns != nil {
		return dealTurns(turns, capacities, p.Size)
	}
	counts, err := share(spec, capacities, p.Size)
	if err != nil {
		return nil, err
	}
	layout := &spec.Layout
	inTurn := cmp.Or(layout.RankBy, layout.MapBy) == job.UnitNode
	if inTurn || layout.MapBy == job.UnitNode || spec.Style != job.StyleMpirun {
		return number(counts, inTurn), nil
	}
	// Open MPI places one program after another, so each has a share of the ranks beyond the slots.
	ranks, next := make([][]int, len(counts)), 0
	for _, size := range p.ProgramSizes {
		counts, _ = share(spec, capacities, next+size) // no more than the whole, which fits
		for i, count := range counts {
			for ; len(ranks[i]) < count; next++ {
				ranks[i] = append(ranks[i], next)
			}
		}
	}
	return ranks, nil
}

// share returns how many ranks each node runs, without the nodes at the end that run none.
// Stated slots are filled in order. Other ranks are dealt to the nodes in turn: first as far
// as each node's slots, then beyond.
func share(spec *job.Spec, capacities []capacity, size int) ([]int, error) {
	if err := checkSize(capacities, size); err != nil {
		return nil, err
	}
	counts := make([]int, len(capacities))
	deal := func(bound func(capacity) int) {
		for dealt := true; dealt && size > 0; {
			dealt = false
			for i := 0; i < len(capacities) && size > 0; i++ {
				if counts[i] < bound(capacities[i]) {
					counts[i], size, dealt = counts[i]+1, size-1, true
				}
			}
		}
	}
	slots := func(r capacity) int { return min(r.slots, r.limit) }
	byNode := spec.Layout.MapBy == job.UnitNode
	if !byNode && anyStated(capacities) {
		for i, r := range capacities {
			counts[i] = min(slots(r), size)
			size -= counts[i]
		}
	}
	// as in Open MPI, slots that are too few do not steer --map-by node
	if !byNode || size <= countSlots(capacities, nil) {
		deal(slots)
	}
	deal(func(r capacity) int { return r.limit })
	if end := slices.Index(counts, 0); end >= 0 {
		counts = counts[:end]
	}
	return counts, nil
}

func checkSize(capacities []capacity, size int) error {
	if size > job.MaxRanks {
		return job.Usagef("%d ranks are too many: the limit is %d", size, job.MaxRanks)
	}
	total := 0
	for _, r := range capacities {
		total += r.limit
	}
	first := capacities[0]
	switch {
	case size <= total:
		return nil
	case len(capacities) == 1:
		return job.Usagef("%d ranks are too many: the limit on %s is %d (%s)", size, first.name, first.limit,
			first.reason)
	}
	return job.Usagef("%d ranks are too many: the limit on these %d nodes is %d, of which %s takes %d (%s)",
		size, len(capacities), total, first.name, first.limit, first.reason)
}

// number gives out ranks, node after node or to the nodes in turn.
func number(counts []int, inTurn bool) [][]int {
	ranks := make([][]int, len(counts))
	for next, before := 0, -1; next != before; {
		before = next
		for i, count := range counts {
			for len(ranks[i]) < count {
				ranks[i] = append(ranks[i], next)
				if next++; inTurn {
					break
				}
			}
		}
	}
	return ranks
}

func chooseMPI(spec *job.Spec, nodes []jobplan.Node, p *jobplan.Plan) {
	asked := spec.Collectives.MPI
	p.PMI, p.PMIx = asked == job.MPIPMI, asked == job.MPIPMIx
	if asked == job.MPIAuto && spec.Style != job.StyleTorchrun {
		p.PMI, p.PMIx = true, true
	}
	if p.Size > 1 && slices.ContainsFunc(nodes, func(n jobplan.Node) bool { return n.Survey.UnwiredMPI }) {
		p.Notes = append(p.Notes,
			"the program links MPI, but in torchrun's style each rank is an MPI world of its own: "+
				"use -np, or add --mpi pmix for Open MPI, --mpi pmi for MPICH, or --mpi none if that is meant")
	}
}

// check finds what would fail on one node, before any other starts its ranks.
func check(spec *job.Spec, nodes []jobplan.Node, p *jobplan.Plan) error {
	if problem := nodes[0].Survey.PortError; problem != "" {
		return job.Errorf(job.ExitInternal, "on %s, %s", p.Nodes[0].Name, problem)
	}
	if spec.Output.Stdin >= p.Size {
		return job.Usagef("--stdin %d: the job's last rank is %d", spec.Output.Stdin, p.Size-1)
	}
	for i, placed := range p.Nodes {
		if _, err := BindNode(spec, p, i, &nodes[i].Survey); err != nil {
			return fmt.Errorf("on %s, %w", placed.Name, err)
		}
	}
	return nil
}
