package oplog

import "testing"

func TestPendingRecordsOutlastManyLaterOnes(t *testing.T) {
	agent, file, err := Create(2)
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	defer file.Close()
	rank, err := Open(file)
	if err != nil {
		t.Fatal(err)
	}
	defer rank.Close()

	w := rank.Writer(1)
	w.Begin(&Record{Comm: 9, Seq: 0})
	for seq := range uint64(1000) {
		w.End(w.Begin(&Record{Comm: 1, Seq: seq}))
	}
	entries := agent.Snapshot(1)
	oldest, newest := entries[0], entries[len(entries)-1]
	if len(entries) != slotsPerRank || oldest.Comm != 9 || !oldest.Pending || newest.Seq != 999 || newest.Pending {
		t.Errorf("%d entries, from %+v to %+v", len(entries), oldest, newest)
	}
	if other := agent.Snapshot(0); len(other) > 0 {
		t.Errorf("the other rank has %v", other)
	}
	for range slotsPerRank - 1 {
		w.Begin(&Record{})
	}
	if ticket := w.Begin(&Record{}); ticket != 0 {
		t.Errorf("a full board gave ticket %d", ticket)
	}
}
