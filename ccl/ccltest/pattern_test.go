package ccltest

import (
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/reduce/serial"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestPatternCountsEachWrongElement(t *testing.T) {
	p := NewPattern(Case{Kind: backend.AllGather, Type: ccl.Float32}, 2)
	data := make([]byte, 4*5000)
	p.Fill(data, 1)
	data[4*10] ^= 1
	data[4*4999+3] ^= 1
	if wrong := p.Wrong(data[4*7:], 1, 7); wrong != 2 {
		t.Errorf("%d wrong, want 2", wrong)
	}
	if wrong := p.Wrong(data, 0, 0); wrong != 5000 {
		t.Errorf("%d differ from another rank's input", wrong)
	}
}

func TestTheReferenceWrapsAndRoundsAsDocumented(t *testing.T) {
	inputs := [][]byte{{100, 0xf9}, {100, 0}} // 100 and -7, then 100 and 0
	for r, want := range map[ccl.Reduction][2]int8{ccl.Sum: {-56, -7}, ccl.Avg: {-28, -3}, ccl.Min: {100, -7},
		ccl.Max: {100, 0}, ccl.Prod: {16, 0}} {
		if got := serial.Reduce(ccl.Int8, r, inputs); int8(got[0]) != want[0] || int8(got[1]) != want[1] {
			t.Errorf("%v: got %v, want %v", r, got, want)
		}
	}
}
