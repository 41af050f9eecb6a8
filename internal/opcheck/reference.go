package opcheck

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

func isFloat(t ccl.Type) bool { return t >= ccl.Float16 }

func isSigned(t ccl.Type) bool { return t == ccl.Int8 || t == ccl.Int32 || t == ccl.Int64 }

// loadInt returns element i, sign-extended if the type is signed.
func loadInt(t ccl.Type, data []byte, i int) uint64 {
	var word [8]byte
	copy(word[:], data[i*t.Size():][:t.Size()])
	value, unused := binary.LittleEndian.Uint64(word[:]), 64-8*t.Size()
	if isSigned(t) {
		return uint64(int64(value<<unused) >> unused)
	}
	return value
}

func storeInt(t ccl.Type, data []byte, i int, value uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], value)
	copy(data[i*t.Size():][:t.Size()], word[:])
}

func loadFloat(t ccl.Type, data []byte, i int) float64 {
	switch bits := loadInt(t, data, i); t {
	case ccl.Float16:
		return float64(reduce.FromFloat16(uint16(bits)))
	case ccl.BFloat16:
		return float64(reduce.FromBFloat16(uint16(bits)))
	case ccl.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	default:
		return math.Float64frombits(bits)
	}
}

func storeFloat(t ccl.Type, data []byte, i int, value float64) {
	switch t {
	case ccl.Float16:
		storeInt(t, data, i, uint64(reduce.ToFloat16(float32(value))))
	case ccl.BFloat16:
		storeInt(t, data, i, uint64(reduce.ToBFloat16(float32(value))))
	case ccl.Float32:
		storeInt(t, data, i, uint64(math.Float32bits(float32(value))))
	default:
		storeInt(t, data, i, math.Float64bits(value))
	}
}

// input returns a rank's n elements. Unless the case is RankOrder, those of a
// reduction are small whole numbers, whose result is the same in any order.
func (c Case) input(rank, ranks, n int) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], c.Seed)
	binary.LittleEndian.PutUint64(seed[8:], uint64(rank))
	source := rand.NewChaCha8(seed)
	data := make([]byte, n*c.Type.Size())
	if !c.Kind.Reduces() || c.RankOrder && !isFloat(c.Type) {
		_, _ = source.Read(data) // never fails
		return data
	}
	random, limit := rand.New(source), max(120/ranks, 1)
	for i := range n {
		value := random.IntN(limit + 1)
		if c.Reduction == ccl.Prod {
			value = 1 + random.IntN(2)*min(max(6-rank, 0), 1)
		}
		if (isSigned(c.Type) || isFloat(c.Type) && c.Reduction != ccl.Avg) && random.IntN(2) == 0 {
			value = -value
		}
		switch {
		case c.RankOrder:
			storeFloat(c.Type, data, i, math.Copysign(0.5+random.Float64(), float64(value)))
		case isFloat(c.Type):
			storeFloat(c.Type, data, i, float64(value))
		default:
			storeInt(c.Type, data, i, uint64(value))
		}
	}
	return data
}

// combine reduces inputs one element at a time, from the first rank to the last.
func combine(t ccl.Type, r ccl.Reduction, inputs [][]byte) []byte {
	result := make([]byte, len(inputs[0]))
	for i := range len(result) / t.Size() {
		switch {
		case t == ccl.Float64:
			storeFloat(t, result, i, fold(r, len(inputs), func(rank int) float64 { return loadFloat(t, inputs[rank], i) }, same))
		case isFloat(t):
			storeFloat(t, result, i, float64(fold(r, len(inputs), func(rank int) float32 { return float32(loadFloat(t, inputs[rank], i)) }, same)))
		case isSigned(t):
			unused := 64 - 8*t.Size()
			wrap := func(v int64) int64 { return v << unused >> unused }
			storeInt(t, result, i, uint64(fold(r, len(inputs), func(rank int) int64 { return int64(loadInt(t, inputs[rank], i)) }, wrap)))
		default:
			unused := 64 - 8*t.Size()
			wrap := func(v uint64) uint64 { return v << unused >> unused }
			storeInt(t, result, i, fold(r, len(inputs), func(rank int) uint64 { return loadInt(t, inputs[rank], i) }, wrap))
		}
	}
	return result
}

func same[T any](value T) T { return value }

func fold[T int64 | uint64 | float32 | float64](r ccl.Reduction, ranks int, element func(rank int) T, wrap func(T) T) T {
	total := element(0)
	for rank := 1; rank < ranks; rank++ {
		switch value := element(rank); r {
		case ccl.Prod:
			total = wrap(total * value)
		case ccl.Min:
			total = min(total, value)
		case ccl.Max:
			total = max(total, value)
		default:
			total = wrap(total + value)
		}
	}
	if r == ccl.Avg {
		total /= T(ranks)
	}
	return total
}

var epsilon = map[ccl.Type]float64{ccl.Float16: 0x1p-10, ccl.BFloat16: 0x1p-7, ccl.Float32: 0x1p-23, ccl.Float64: 0x1p-52}

// matches compares element i bit for bit, except for a float Avg in an order
// that is not ours: a vendor may scale each input first, and round each step.
func (c Case) matches(got, want []byte, i, ranks int) bool {
	if c.RankOrder || !c.Kind.Reduces() || c.Reduction != ccl.Avg || !isFloat(c.Type) {
		return loadInt(c.Type, got, i) == loadInt(c.Type, want, i)
	}
	exact := loadFloat(c.Type, want, i)
	return math.Abs(loadFloat(c.Type, got, i)-exact) <= float64(ranks)*epsilon[c.Type]*math.Abs(exact)
}

func element(t ccl.Type, data []byte, i int) any {
	switch {
	case isFloat(t):
		return loadFloat(t, data, i)
	case isSigned(t):
		return int64(loadInt(t, data, i))
	}
	return loadInt(t, data, i)
}
