package place

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Binding takes two steps. Each rank gets a domain: the part of the node that
// --map-by deals it, else the NUMA node of its device, else the whole node.
// The ranks of one domain then take turns at its cores, caches or sockets.

// domain is a set of CPUs and the local ranks that live there.
type domain struct {
	cpus  []int
	ranks []int
}

// Binds reports whether ranks are confined to parts of their nodes.
func Binds(layout *job.Layout) bool { return layout.BindTo != "" || layout.CPUsPerRank > 0 }

// bindRanks returns each local rank's CPUs, which are nil for a rank that is not bound.
func bindRanks(layout *job.Layout, s *jobplan.Survey, found jobplan.Devices, count int) ([][]int, error) {
	masks := make([][]int, count)
	if !Binds(layout) {
		for i := 0; i < count && layout.CPUSet != nil; i++ {
			masks[i] = s.CPUs
		}
		return masks, nil
	}
	if unit := layout.BindTo; unit == job.UnitUser || unit == job.UnitMap || unit == job.UnitOrdered {
		return masks, bindInOrder(layout, s, masks)
	}
	domains := domainsOf(layout, s, found, count)
	if layout.CPUsPerRank > 0 {
		return masks, bindSeveral(layout, s, domains, masks)
	}
	for _, h := range domains {
		for turn, rank := range h.ranks {
			masks[rank] = bindOne(layout, s, h, turn)
		}
	}
	return masks, nil
}

func domainsOf(layout *job.Layout, s *jobplan.Survey, found jobplan.Devices, count int) []domain {
	whole := jobplan.Part{ID: -1, CPUs: s.CPUs}
	partOf := func(int) jobplan.Part { return whole }
	parts := s.Parts[layout.MapBy]
	switch numa := s.Parts[job.UnitNUMA]; {
	case len(parts) > 0 && layout.PerUnit == layout.MapBy:
		partOf = func(rank int) jobplan.Part { return parts[rank/layout.PerNode%len(parts)] }
	case len(parts) > 0 && !withinCore(layout.MapBy):
		dealt := make([]int, count)
		for rank := range dealt {
			dealt[rank] = rank % len(parts)
		}
		if layout.RankBy == job.UnitCore {
			slices.Sort(dealt)
		}
		partOf = func(rank int) jobplan.Part { return parts[dealt[rank]] }
	case len(found.List) > 0:
		near := func(d jobplan.Device) int {
			return slices.IndexFunc(numa, func(p jobplan.Part) bool { return p.ID == d.NUMANode })
		}
		// Domains must not overlap, so one device without CPUs nearby decides for all.
		if !slices.ContainsFunc(found.List[:min(count, len(found.List))], func(d jobplan.Device) bool {
			return near(d) < 0
		}) {
			partOf = func(rank int) jobplan.Part { return numa[near(found.List[rank%len(found.List)])] }
		}
	}
	var domains []domain
	index := map[int]int{}
	for rank := range count {
		part := partOf(rank)
		if _, known := index[part.ID]; !known {
			index[part.ID] = len(domains)
			domains = append(domains, domain{cpus: part.CPUs})
		}
		h := &domains[index[part.ID]]
		h.ranks = append(h.ranks, rank)
	}
	return domains
}

func withinCore(unit job.Unit) bool {
	return unit == job.UnitCore || unit == job.UnitThread || unit == job.UnitL1
}

// bindOne returns the CPUs of the rank that has the given turn in its domain.
func bindOne(layout *job.Layout, s *jobplan.Survey, h domain, turn int) []int {
	cores := partsIn(s.Parts[job.UnitCore], h.cpus)
	switch unit := layout.BindTo; {
	case unit == job.UnitShare:
		first, end := turn*len(cores)/len(h.ranks), (turn+1)*len(cores)/len(h.ranks)
		return Union(cores[first:max(end, first+1)])
	case unit == job.UnitThread && layout.MapBy == job.UnitThread:
		threads := slices.Concat(cores...)
		return []int{threads[turn%len(threads)]}
	case unit == job.UnitThread: // a core's second thread waits until every core has a rank
		core := cores[turn%len(cores)]
		return []int{core[turn/len(cores)%len(core)]}
	case withinCore(unit) && layout.MapBy == job.UnitThread:
		return cores[turn*len(cores)/len(h.cpus)%len(cores)]
	case withinCore(unit):
		return cores[turn%len(cores)]
	case withinCore(layout.MapBy):
		return partsIn(s.Parts[unit], cores[turn%len(cores)])[0]
	}
	parts := partsIn(s.Parts[layout.BindTo], h.cpus)
	return parts[turn*len(parts)/len(h.ranks)]
}

// bindSeveral gives each rank CPUsPerRank cores, or threads, of its own.
func bindSeveral(layout *job.Layout, s *jobplan.Survey, domains []domain, masks [][]int) error {
	each, name := layout.CPUsPerRank, "cores"
	unitsOf := func(h domain) [][]int { return partsIn(s.Parts[job.UnitCore], h.cpus) }
	if coresOf := unitsOf; layout.HardwareThreads || layout.BindTo == job.UnitThread {
		name = "hardware threads"
		unitsOf = func(h domain) [][]int {
			return slices.Collect(slices.Chunk(Intersect(slices.Concat(coresOf(h)...), h.cpus), 1))
		}
	}
	if slices.ContainsFunc(domains, func(h domain) bool { return len(unitsOf(h)) < each*len(h.ranks) }) {
		domains = domainsOf(&job.Layout{}, s, jobplan.Devices{}, len(masks))
	}
	for _, h := range domains {
		units := unitsOf(h)
		if len(units) < each*len(h.ranks) {
			return job.Usagef("%d ranks of %d %s each need more than the %d that the job may use: ask for fewer, "+
				"or leave the binding out",
				len(masks), each, name, len(units))
		}
		for turn, rank := range h.ranks {
			masks[rank] = Union(units[turn*each : (turn+1)*each])
		}
	}
	return nil
}

// partsIn returns the CPUs of each part that overlaps the sorted list within.
func partsIn(parts []jobplan.Part, within []int) [][]int {
	var found [][]int
	for _, part := range parts {
		if len(Intersect(part.CPUs, within)) > 0 {
			found = append(found, part.CPUs)
		}
	}
	return found
}

// Intersect returns the CPUs that are in the sorted list within.
func Intersect(cpus, within []int) []int {
	return slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool {
		_, found := slices.BinarySearch(within, cpu)
		return !found
	})
}

// Union returns the CPUs of sets that do not overlap, sorted.
func Union(sets [][]int) []int {
	return slices.Sorted(slices.Values(slices.Concat(sets...)))
}
