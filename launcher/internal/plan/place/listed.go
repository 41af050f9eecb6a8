package place

import (
	"slices"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// ListsCPUs reports whether single programs or ranks have CPUs of their own.
func ListsCPUs(spec *job.Spec) bool {
	return spec.Layout.RankSlots != nil ||
		slices.ContainsFunc(spec.Programs, func(p job.Program) bool { return p.CPUSet != nil })
}

// BindNode returns the CPUs of each of a node's ranks, which are nil for a rank that is not bound.
// A rank file's slots come first. The other ranks are bound within the CPU set of their program.
func BindNode(spec *job.Spec, p *jobplan.Plan, node int, s *jobplan.Survey) ([][]int, error) {
	layout, ranks, found := &spec.Layout, p.Nodes[node].Ranks, Devices(p.Backend, s)
	if !ListsCPUs(spec) {
		return bindSeats(layout, s, found, Seats(layout, node, len(ranks)))
	}
	masks := make([][]int, len(ranks))
	var sets, members [][]int // programs with the same set take turns at it
	for local, rank := range ranks {
		if rank < len(layout.RankSlots) && layout.RankSlots[rank].List != "" {
			slot := layout.RankSlots[rank]
			var err error
			if masks[local], err = slotCPUs(slot.List, layout, s); err != nil {
				return nil, job.Usagef("%s:%d: slot=%.60s: %w", spec.Nodes.RankFile, slot.Line, slot.List, err)
			}
			continue
		}
		set := spec.Programs[min(p.Program(rank), len(spec.Programs)-1)].CPUSet
		i := slices.IndexFunc(sets, func(other []int) bool { return slices.Equal(other, set) })
		if i < 0 {
			i, sets, members = len(sets), append(sets, set), append(members, nil)
		}
		members[i] = append(members[i], local)
	}
	for i, locals := range members {
		bound, err := bindWithin(spec, sets[i], s, found, locals)
		if err != nil {
			return nil, err
		}
		for turn, local := range locals {
			masks[local] = bound[turn]
		}
	}
	return masks, nil
}

// Seats returns the slots of a node that its ranks have, by local rank.
func Seats(layout *job.Layout, node, count int) []int {
	if node < len(layout.Seats) && len(layout.Seats[node]) == count {
		return layout.Seats[node]
	}
	seats := make([]int, count)
	for i := range seats {
		seats[i] = i
	}
	return seats
}

// bindSeats passes over the cores of the slots that other goruns have, if the node has enough.
func bindSeats(layout *job.Layout, s *jobplan.Survey, found jobplan.Devices, seats []int) ([][]int, error) {
	if count := slices.Max(seats) + 1; count > len(seats) && (withinCore(layout.BindTo) || layout.CPUsPerRank > 0) {
		if masks, err := bindRanks(layout, s, found, count); err == nil {
			for i, seat := range seats { // they ascend
				masks[i] = masks[seat]
			}
			return masks[:len(seats)], nil
		}
	}
	return bindRanks(layout, s, found, len(seats))
}

// bindWithin binds some local ranks as if they were alone on a node that has only the CPUs of a set.
func bindWithin(spec *job.Spec, set []int, s *jobplan.Survey, found jobplan.Devices, locals []int) ([][]int, error) {
	layout, narrowed, devices := spec.Layout, *s, found.List
	if set != nil {
		entries, err := SetEntries(spec, set, s)
		switch {
		case err != nil:
			return nil, err
		case layout.BindTo == job.UnitOrdered && len(entries) < len(locals):
			return nil, job.Usagef("%d ranks need as many CPUs in the ordered list, of which the job may use %d: "+
				"list more, or run fewer ranks", len(locals), len(entries))
		case layout.BindTo == job.UnitOrdered:
			return entries, nil
		}
		layout.CPUSet, narrowed = set, Narrow(*s, Union(entries))
	}
	found.List = nil
	for i := 0; i < len(locals) && len(devices) > 0; i++ {
		found.List = append(found.List, devices[locals[i]%len(devices)])
	}
	return bindRanks(&layout, &narrowed, found, len(locals))
}

// SetEntries returns the CPUs of each number of a --cpu-set, in its order. In mpirun's style the numbers count cores
// as Open MPI does. Otherwise they are Linux's, and those that the job may not use are left out.
func SetEntries(spec *job.Spec, set []int, s *jobplan.Survey) ([][]int, error) {
	if spec.Style != job.StyleMpirun {
		cpus := Intersect(set, s.CPUs)
		if len(cpus) == 0 {
			return nil, job.Usagef("--cpu-set %s has none of the CPUs that this job may use (%s)",
				textio.Ranges(set), textio.Ranges(s.CPUs))
		}
		return slices.Collect(slices.Chunk(cpus, 1)), nil
	}
	unit := CountedUnit(&spec.Layout)
	parts := CountedParts(s, unit, s.CPUs)
	var entries [][]int
	for _, i := range set {
		if i >= len(parts) {
			return nil, job.Usagef("--cpu-set %s counts the %d %ss that this job may use, from 0: choose among those",
				textio.Ranges(set), len(parts), unit)
		}
		entries = append(entries, parts[i])
	}
	return entries, nil
}

// Narrow returns the survey of a node on which the job may use only some CPUs, which are sorted.
func Narrow(s jobplan.Survey, cpus []int) jobplan.Survey {
	all := s.Parts
	s.CPUs, s.Parts = cpus, map[job.Unit][]jobplan.Part{}
	for unit, parts := range all {
		for _, part := range parts {
			if part.CPUs = Intersect(part.CPUs, cpus); len(part.CPUs) > 0 {
				s.Parts[unit] = append(s.Parts[unit], part)
			}
		}
	}
	return s
}

// bindInOrder gives each rank the next entry of the layout's list.
func bindInOrder(layout *job.Layout, s *jobplan.Survey, masks [][]int) error {
	list := layout.CPUList
	for i := 0; i < len(masks) && len(list) > 0 && (i < len(list) || layout.BindTo == job.UnitMap); i++ {
		if masks[i] = list[i%len(list)]; len(Intersect(masks[i], s.CPUs)) < len(masks[i]) {
			return job.Usagef("the list binds local rank %d to CPUs %s, but this job may use only %s: "+
				"choose among those", i, textio.Ranges(masks[i]), textio.Ranges(s.CPUs))
		}
	}
	return nil
}
