package nodeset

import "slices"

// Replacer is a [Fleet] that may do without nodes that it has formed.
type Replacer interface {
	// Replace reports whether the job can go on without all of these nodes, through spares or by shrinking.
	// If so, the coordinator lets them go and calls Form again, which returns none of them.
	Replace(bad []*Node) bool
}

func (f *startedFleet) Replace(bad []*Node) bool {
	if len(bad) > len(f.spares) {
		return false
	}
	for i, m := range f.members {
		if slices.Contains(bad, &m.Node) {
			f.vacate(i)
		}
	}
	return true
}

// vacate empties a place, and gives it to the next spare if there is one. The spare gets the place's slots, so that
// each rank keeps its number.
func (f *startedFleet) vacate(place int) {
	f.members[place] = nil
	if len(f.spares) == 0 {
		return
	}
	old, spare := f.hosts[place], f.spares[0]
	spare.Slots, spare.Mentions = old.Slots, old.Mentions
	f.hosts[place], f.spares = spare, f.spares[1:]
	f.log.Warn().Msgf("host %s takes the place of host %s; spares left: %d", spare.Name, old.Name, len(f.spares))
}
