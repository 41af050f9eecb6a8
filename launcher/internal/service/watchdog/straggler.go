package watchdog

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

// A straggler is at least minLateness late for minLateOperations, and so holds the others up for minShare of the time.
const (
	minLateness       = 5 * time.Millisecond
	minLateOperations = 3
	minShare          = 0.1
)

// delay sums spells of waiting, which come in order and may overlap.
type delay struct {
	total, endAge time.Duration
	count         int
}

// add takes the ages of a spell's start and end.
func (d *delay) add(start, end time.Duration) {
	if d.count > 0 {
		start = min(start, d.endAge)
	}
	if start-end >= minLateness {
		d.total, d.endAge, d.count = d.total+start-end, end, d.count+1
	}
}

// delays goes through the collectives that all members have reported. By rank, it returns how long most others
// waited for it, and how long it waited for the last. The period reaches from the first of them to the present.
func (g group) delays() (caused, suffered map[int]delay, period time.Duration) {
	type arrival struct {
		rank int
		probe.Operation
	}
	arrivals := map[uint64][]arrival{}
	for _, m := range g {
		for _, op := range m.Collectives {
			if !m.Closed && len(g) == m.Size {
				arrivals[op.Number] = append(arrivals[op.Number], arrival{m.Rank, op})
			}
		}
	}
	caused, suffered = map[int]delay{}, map[int]delay{}
	for _, number := range slices.Sorted(maps.Keys(arrivals)) {
		list := arrivals[number]
		if len(list) < max(len(g), 2) {
			continue
		}
		slices.SortFunc(list, func(a, b arrival) int { return cmp.Compare(b.Age, a.Age) })
		period = max(period, list[0].Age)
		last := list[len(list)-1]
		count := func(delays map[int]delay, rank int, early arrival) {
			end := last.Age
			if early.State == probe.Done { // nodes do not read their segments at quite the same time
				end = max(end, early.Age-early.Took)
			}
			d := delays[rank]
			d.add(early.Age, end)
			delays[rank] = d
		}
		count(caused, last.rank, list[(len(list)-2)/2])
		for _, early := range list {
			count(suffered, early.rank, early)
		}
	}
	return caused, suffered, period
}

// findStraggler returns the rank that most holds others up, beyond being held up itself in any group, or nil.
func findStraggler(groups []group) (worst *agentapi.Straggler) {
	var candidates []agentapi.Straggler
	heldUp := map[int]float64{}
	for _, g := range groups {
		caused, suffered, period := g.delays()
		for rank, d := range caused {
			if d.count >= minLateOperations {
				candidates = append(candidates, agentapi.Straggler{
					Rank: rank, Operations: d.count, Seconds: d.total.Seconds(), Period: period.Seconds(),
				})
			}
		}
		for rank, d := range suffered {
			heldUp[rank] = max(heldUp[rank], d.total.Seconds()/max(period, minLateness).Seconds())
		}
	}
	most := minShare
	for _, c := range candidates {
		if share := c.Seconds/c.Period - heldUp[c.Rank]; share >= most {
			worst, most = &c, share
		}
	}
	return worst
}
