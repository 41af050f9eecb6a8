package main

import (
	"math"
	"strings"
	"testing"
)

func TestRatiosUseTheFastestPeerAtEachSize(t *testing.T) {
	s := suite{programs: []program{{name: "gorun"}, {name: "A", peer: "A"},
		{name: "A, tuned", peer: "A"}, {name: "B", peer: "B"}}}
	times := samples{
		{"gorun", "allreduce-heap:8"}: {1, 2, 9}, {"gorun", "allreduce-heap:1024"}: {10, 10, 10},
		{"A", "allreduce:8"}: {5, 5, 5}, {"A", "allreduce:1024"}: {90, 90, 90},
		{"A, tuned", "allreduce:8"}: {1, 1, 4}, {"A, tuned", "allreduce:1024"}: {95, 95, 95},
		{"B", "allreduce:8"}: {4, 4, 4}, {"B", "allreduce:1024"}: {80, 80, 80},
	}
	for goal, met := range map[target]bool{{Mean: 1.9}: true, {Mean: 2.1}: false,
		{Each: 1}: false, {Each: 0.5}: true} {
		got := comparison{title: "sum", operation: "allreduce-heap", target: goal}.tabulate(s, []int{8, 1024}, times)
		if got.Rows[0].Ratio != 0.5 || got.Rows[1].Ratio != 8 || math.Abs(got.Mean-2) > 1e-9 || got.Met != met {
			t.Errorf("target %v: %+v", goal, got)
		}
		text := report{Tables: []table{got}}.markdown()
		if want := "| 8 B | 2.00 ±200% | 1.00 ±150% | 4.00 ±0% | 0.50 |\n"; !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if alone := (comparison{operation: "allreduce-heap", peers: "C"}).tabulate(s, []int{8}, times); alone.Met {
		t.Error("a target was met without a peer")
	}
}

// The machine becomes four times slower in the middle round, between the two turns.
func TestARatioOutlastsAChangeOfSpeed(t *testing.T) {
	if got := medianRatio([]float64{2, 2, 8}, []float64{1, 4, 4}); got != 2 {
		t.Errorf("got %v, want 2", got)
	}
}

func TestFailedProgramShowsItsOutput(t *testing.T) {
	p, err := program{name: "A", command: []string{"sh", "-c",
		"read case; echo a warning; echo result 0.25; read case; echo $case: wrong result >&2"}}.start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer p.stop()
	if micros, err := p.measure("allreduce:8"); micros != 0.25 || err != nil {
		t.Errorf("got %v and %v", micros, err)
	}
	if _, err := p.measure("allreduce:16"); err == nil || !strings.Contains(err.Error(), "allreduce:16: wrong result") {
		t.Errorf("got %v", err)
	}
}
