package watchdog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Record is an entry of the board.
type Record struct {
	oplog.Entry
	Rank int
	// Age is how long it has been pending.
	Age time.Duration
}

// sequence is a series of operations that a rank numbers: a communicator's
// collectives, or its transfers from one rank to another.
type sequence struct {
	comm     uint64
	from, to int // agentapi.NoRank for collectives
}

func (r Record) sequence() sequence {
	switch {
	case r.Kind != backend.Batch:
		return sequence{r.Comm, agentapi.NoRank, agentapi.NoRank}
	case r.Send:
		return sequence{r.Comm, r.Rank, int(r.Peer)}
	}
	return sequence{r.Comm, int(r.Peer), r.Rank}
}

// rankSequence is one rank's side of a sequence.
type rankSequence struct {
	rank int
	sequence
}

// step is one operation, as all who take part in it number it.
type step struct {
	sequence
	seq uint64
}

func (r Record) step() step { return step{r.sequence(), r.Seq} }

// place says which operation of which communicator it is, as in " #7 among ranks 0-3".
func (r Record) place(members []int) string {
	text := fmt.Sprintf(" #%d", r.Seq)
	if r.Comm != agentapi.WorldComm && len(members) > 0 {
		text += " among " + textio.NameRanks(slices.Sorted(slices.Values(members)))
	}
	return text
}

// findDisagreement returns the records, by rank, of the earliest operation on a
// device whose members gave different arguments, or nil.
func findDisagreement(records []Record) []Record {
	if !slices.ContainsFunc(records, func(r Record) bool { return r.Device }) {
		return nil
	}
	first := map[step]Record{}
	var found *step
	for _, r := range records {
		at := r.step()
		if other, known := first[at]; !known {
			first[at] = r
		} else if disagree(r, other) && (found == nil || at.sequence == found.sequence && at.seq < found.seq) {
			found = &at
		}
	}
	if found == nil {
		return nil
	}
	records = slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.step() != *found })
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Rank, b.Rank) })
	return records
}

// Disagreement describes the earliest operation on a device whose members gave different arguments, or returns "".
func (w *World) Disagreement() string {
	records := findDisagreement(w.Records)
	if records == nil {
		return ""
	}
	ranks := make([]int, len(records))
	for i, r := range records {
		ranks[i] = r.Rank
	}
	calls := service.DescribeCalls(ranks, func(i int) string {
		if records[i].Device {
			return records[i].Call()
		}
		return records[i].Call() + " on host memory"
	})
	return fmt.Sprintf("the ranks disagree on operation%s: %s", records[0].place(w.Comms[records[0].Comm]), calls)
}

func disagree(a, b Record) bool {
	apart := a.Device != b.Device && min(a.Age, b.Age) >= suspectAfter // each waits in a backend of its own
	return (a.Device || b.Device) && (apart || !a.Agrees(b.Record))
}

// Essential keeps, of each rank's sequences, the records around the point that it
// has reached, and the newest, which shows how far it has got.
func Essential(records []Record) []Record {
	const around = 4
	pending, done := map[rankSequence][]Record{}, map[rankSequence][]Record{}
	for _, r := range records {
		if key := (rankSequence{r.Rank, r.sequence()}); r.Pending {
			pending[key] = append(pending[key], r)
		} else {
			done[key] = append(done[key], r)
		}
	}
	var kept []Record
	for _, list := range pending {
		kept = append(append(kept, list[:min(len(list)-1, around)]...), list[len(list)-1])
	}
	for _, list := range done {
		kept = append(kept, list[max(len(list)-around, 0):]...)
	}
	slices.SortFunc(kept, func(a, b Record) int { return cmp.Or(a.Rank-b.Rank, cmp.Compare(a.Ticket, b.Ticket)) })
	return kept
}
