package serial

import (
	"math"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestHalvesHaveTheValuesOfTheirStandards(t *testing.T) {
	for _, c := range []struct {
		t            backend.Type
		value, round float64
		bits         uint64
	}{
		{backend.Float16, 0, 0, 0}, {backend.Float16, 1, 1, 0x3c00}, {backend.Float16, -2.5, -2.5, 0xc100},
		{backend.Float16, 0x1p-24, 0x1p-24, 1}, {backend.Float16, 2049, 2048, 0x6800},
		{backend.Float16, 2051, 2052, 0x6802}, {backend.Float16, 65519, 65504, 0x7bff},
		{backend.Float16, 65520, math.Inf(1), 0x7c00}, {backend.Float16, math.Inf(-1), math.Inf(-1), 0xfc00},
		{backend.BFloat16, 1, 1, 0x3f80}, {backend.BFloat16, 259, 260, 0x4382},
	} {
		data := make([]byte, 2)
		SetFloat(c.t, data, 0, c.value)
		if bits, round := Bits(c.t, data, 0), Float(c.t, data, 0); bits != c.bits || round != c.round {
			t.Errorf("%g as %v is %#x or %g, want %#x or %g", c.value, c.t, bits, round, c.bits, c.round)
		}
	}
}
