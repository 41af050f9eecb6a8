package audit

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func collective(kind backend.Kind, count int64, layout uint64) Call {
	record := oplog.Record{Comm: 1, Kind: kind, Type: backend.Int32, Reduction: backend.Sum, Count: count, Peer: -1}
	return Call{Record: record, Channel: 1, Members: 3, Layout: layout}
}

// audit has three ranks make 1,000 good calls and, as number 500, the given one.
func audit(t *testing.T, odd func(rank int) (call Call, balance uint64)) (mismatch string) {
	var auditor Auditor
	for rank := range 3 {
		log := Log{Send: func(entries []*Entry) {
			for _, entry := range entries {
				if err := auditor.Check(0, rank, []Entry{*entry}); err != nil {
					mismatch = err.Error()
				}
			}
		}}
		for number := range uint64(1000) {
			call, balance := collective(backend.AllReduce, 4, 0), uint64(0)
			if number == 500 {
				call, balance = odd(rank)
			}
			log.Add(call, number, balance)
			if number%uint64(100+rank) == 0 {
				log.Flush()
			}
		}
		log.Flush()
	}
	if len(auditor.open) > 0 {
		t.Errorf("%d operations are still remembered", len(auditor.open))
	}
	return mismatch
}

func TestAuditor(t *testing.T) {
	sends := [][]int{{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}
	allToAll := func(receives [][]int) func(int) (Call, uint64) {
		return func(rank int) (Call, uint64) {
			return collective(backend.AllToAllV, 0, 0), Balance(rank, sends[rank], receives[rank])
		}
	}
	for name, c := range map[string]struct {
		odd  func(rank int) (Call, uint64)
		want string
	}{
		"an all-to-all that fits": {allToAll([][]int{{1, 4, 7}, {2, 5, 8}, {3, 6, 9}}), ""},
		"an all-to-all whose errors add up to none": {
			allToAll([][]int{{1, 5, 6}, {2, 5, 8}, {3, 6, 9}}), "a rank expects another count than its peer sends",
		},
		"another count": {
			func(rank int) (Call, uint64) { return collective(backend.AllReduce, int64(4+rank/2), 0), 0 },
			"#500 on the device, so its result is wrong: " +
				"rank 0 called allreduce(4 int32, sum); rank 2 called allreduce(5 int32, sum)",
		},
		"other shares of one total": {
			func(rank int) (Call, uint64) {
				return collective(backend.AllGatherV, 6, Layout([]int{1 + rank/2, 2 - rank/2, 3})), 0
			},
			"with different counts for the ranks",
		},
	} {
		if got := audit(t, c.odd); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
