package audit

import (
	"fmt"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// maxOpen bounds the memory spent on operations that some member never reports.
const maxOpen = 1 << 20

// Auditor compares the logs of a job's ranks. Its zero value is ready.
type Auditor struct {
	// open holds the operations that not all members have reported.
	open map[operation]tally
}

type operation struct {
	world    int
	channel  uint64
	from, to int // both 0 for a collective
	number   uint64
}

type tally struct {
	// first is the call of rank, which reported first.
	first         *Call
	rank, reports int
	balance       uint64
}

// Check takes a rank's entries, and returns an error that describes the earliest mismatch that they show.
func (a *Auditor) Check(world, rank int, entries []Entry) (mismatch error) {
	if a.open == nil || len(a.open) > maxOpen {
		a.open = map[operation]tally{}
	}
	var earliest uint64
	for _, entry := range entries {
		op := operation{world: world, channel: entry.Channel}
		if entry.Kind == backend.Batch && entry.Send {
			op.from, op.to = rank, int(entry.Peer)
		} else if entry.Kind == backend.Batch {
			op.from, op.to = int(entry.Peer), rank
		}
		for i, number := range entry.Numbers {
			op.number = number
			report := tally{first: &entry.Call, rank: rank, reports: 1}
			if i < len(entry.Balances) {
				report.balance = entry.Balances[i]
			}
			if difference := a.add(op, report); difference != "" && (mismatch == nil || number < earliest) {
				earliest = number
				mismatch = fmt.Errorf("the ranks disagree on operation #%d on the device, so its result is wrong: %s",
					number, difference)
			}
		}
	}
	return mismatch
}

// add counts one member's report, and says how it differs from the others'.
func (a *Auditor) add(op operation, report tally) (difference string) {
	total, known := a.open[op]
	if !known {
		total = tally{first: report.first, rank: report.rank}
	}
	total.reports++
	total.balance += report.balance
	if total.reports < total.first.Members {
		a.open[op] = total
		return compare(total, report)
	}
	delete(a.open, op)
	if difference = compare(total, report); difference == "" && total.balance != 0 {
		return "in " + total.first.Call() + ", a rank expects another count than its peer sends"
	}
	return difference
}

func compare(a, b tally) string {
	if a.rank > b.rank {
		a, b = b, a
	}
	var how string
	switch {
	case !a.first.Agrees(b.first.Record):
	case a.first.Comm != b.first.Comm:
		how = ", on different communicators: issue operations in one order across communicators"
	case a.first.Layout == b.first.Layout:
		return ""
	case a.first.Kind == backend.Batch:
		how = ", on different sides of a collective: issue transfers and collectives in one order"
	default:
		how = ", with different counts for the ranks"
	}
	return fmt.Sprintf("rank %d called %s; rank %d called %s%s", a.rank, a.first.Call(), b.rank, b.first.Call(), how)
}
