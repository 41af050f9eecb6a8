package ccltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/reduce/serial"
)

// input returns a rank's n elements. Unless the case is RankOrder or EveryBit, those of a
// reduction are small whole numbers, whose result is the same in any order.
func (c Case) input(rank, ranks, n int) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], c.Seed)
	binary.LittleEndian.PutUint64(seed[8:], uint64(rank))
	source := rand.NewChaCha8(seed)
	data := make([]byte, n*c.Type.Size())
	if !c.Kind.Reduces() || (c.RankOrder || c.EveryBit) && !serial.IsFloat(c.Type) {
		_, _ = source.Read(data) // never fails
		return data
	}
	random, limit := rand.New(source), max(120/ranks, 1)
	for i := range n {
		value := random.IntN(limit + 1)
		if c.Reduction == ccl.Prod {
			value = 1 + random.IntN(2)*min(max(6-rank, 0), 1)
		}
		if (serial.IsSigned(c.Type) || serial.IsFloat(c.Type) && c.Reduction != ccl.Avg) && random.IntN(2) == 0 {
			value = -value
		}
		switch {
		case c.EveryBit:
			serial.SetFloat(c.Type, data, i, c.fullFloat(random, (rank+i)%ranks < 2))
		case c.RankOrder:
			serial.SetFloat(c.Type, data, i, math.Copysign(0.5+random.Float64(), float64(value)))
		case serial.IsFloat(c.Type):
			serial.SetFloat(c.Type, data, i, float64(value))
		default:
			serial.SetBits(c.Type, data, i, uint64(value))
		}
	}
	return data
}

// fullFloat is of ordinary size and has a random fraction. Only two ranks contribute to an element of
// a sum or a product, which is then rounded once, in whatever order and precision it is worked out.
func (c Case) fullFloat(random *rand.Rand, contributes bool) float64 {
	switch {
	case !contributes && c.Reduction == ccl.Sum:
		return 0
	case !contributes && c.Reduction == ccl.Prod:
		return 1
	}
	return math.Copysign(math.Ldexp(1+random.Float64(), random.IntN(5)-2), random.NormFloat64())
}

var epsilon = map[ccl.Type]float64{ccl.Float16: 0x1p-10, ccl.BFloat16: 0x1p-7, ccl.Float32: 0x1p-23,
	ccl.Float64: 0x1p-52}

// matches compares element i bit for bit, except for a float Avg in an order
// that is not ours: a vendor may scale each input first, and round each step.
func (c Case) matches(got, want []byte, i, ranks int) bool {
	if c.RankOrder || !c.Kind.Reduces() || c.Reduction != ccl.Avg || !serial.IsFloat(c.Type) {
		return serial.Bits(c.Type, got, i) == serial.Bits(c.Type, want, i)
	}
	exact := serial.Float(c.Type, want, i)
	return math.Abs(serial.Float(c.Type, got, i)-exact) <= float64(ranks)*epsilon[c.Type]*math.Abs(exact)
}

func element(t ccl.Type, data []byte, i int) any {
	switch {
	case serial.IsFloat(t):
		return serial.Float(t, data, i)
	case serial.IsSigned(t):
		return int64(serial.Bits(t, data, i))
	}
	return serial.Bits(t, data, i)
}
