package service

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// record is an entry of the board.
type record struct {
	oplog.Entry
	Rank int
	// Age is how long it has been pending.
	Age time.Duration
}

type recordID struct {
	rank   int
	ticket uint64
}

// lane is a sequence of operations that a rank numbers: a communicator's
// collectives, or its transfers from one rank to another.
type lane struct {
	comm     uint64
	from, to int // agentapi.NoRank for collectives
}

func (r record) lane() lane {
	switch {
	case r.Kind != backend.Batch:
		return lane{r.Comm, agentapi.NoRank, agentapi.NoRank}
	case r.Send:
		return lane{r.Comm, r.Rank, int(r.Peer)}
	}
	return lane{r.Comm, int(r.Peer), r.Rank}
}

// rankLane is one rank's side of a lane.
type rankLane struct {
	rank int
	lane
}

// step is one operation, as all who take part in it number it.
type step struct {
	lane
	seq uint64
}

// place says which operation of which communicator it is, as in " #7 among ranks 0-3".
func (r record) place(members []int) string {
	text := fmt.Sprintf(" #%d", r.Seq)
	if r.Comm != agentapi.WorldComm && len(members) > 0 {
		text += " among " + textio.NameRanks(slices.Sorted(slices.Values(members)))
	}
	return text
}

// findDisagreement returns the records, by rank, of the earliest operation on a
// device whose members gave different arguments, or nil.
func findDisagreement(records []record) []record {
	if !slices.ContainsFunc(records, func(r record) bool { return r.Device }) {
		return nil
	}
	first := map[step]record{}
	var found *step
	for _, r := range records {
		at := step{r.lane(), r.Seq}
		if other, known := first[at]; !known {
			first[at] = r
		} else if (r.Device || other.Device) && !agree(r, other) && (found == nil || at.lane == found.lane && at.seq < found.seq) {
			found = &at
		}
	}
	if found == nil {
		return nil
	}
	records = slices.DeleteFunc(slices.Clone(records), func(r record) bool { return step{r.lane(), r.Seq} != *found })
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.Rank, b.Rank) })
	return records
}

func agree(a, b record) bool {
	apart := a.Device != b.Device && min(a.Age, b.Age) >= suspectAfter // each waits in a backend of its own
	return !apart && a.Agrees(b.Record)
}

// essential keeps, of each rank's lanes, the records around the point that it
// has reached, and the newest, which shows how far it has got.
func essential(records []record) []record {
	const around = 4
	type count struct{ pending, done int }
	left := map[rankLane]count{}
	tally := func(counts map[rankLane]count, r record, step int) count {
		key := rankLane{r.Rank, r.lane()}
		c := counts[key]
		if r.Pending {
			c.pending += step
		} else {
			c.done += step
		}
		counts[key] = c
		return c
	}
	for _, r := range records {
		tally(left, r, 1)
	}
	passed := map[rankLane]count{}
	var kept []record
	for _, r := range records {
		before, after := tally(passed, r, 1), tally(left, r, -1)
		if r.Pending && (before.pending <= around || after.pending == 0) || !r.Pending && after.done < around {
			kept = append(kept, r)
		}
	}
	return kept
}
