// Package serial reduces arrays in the slowest and plainest way, to give checks their
// expected values. It shares no code with the kernels that the backends use.
package serial

import (
	"encoding/binary"
	"math"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// IsFloat reports whether t is a floating-point type.
func IsFloat(t backend.Type) bool { return t >= backend.Float16 }

// IsSigned reports whether t is a signed integer type.
func IsSigned(t backend.Type) bool {
	return t == backend.Int8 || t == backend.Int32 || t == backend.Int64
}

// Bits returns element i, sign-extended if the type is signed.
func Bits(t backend.Type, data []byte, i int) uint64 {
	var word [8]byte
	copy(word[:], data[i*t.Size():][:t.Size()])
	return wrap(t, binary.LittleEndian.Uint64(word[:]))
}

func wrap(t backend.Type, bits uint64) uint64 {
	unused := 64 - 8*t.Size()
	if IsSigned(t) {
		return uint64(int64(bits<<unused) >> unused)
	}
	return bits << unused >> unused
}

// SetBits stores the low bits in element i.
func SetBits(t backend.Type, data []byte, i int, bits uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(data[i*t.Size():][:t.Size()], word[:])
}

// halves gives the bits of the fraction and the exponent's bias of each 16-bit type.
var halves = [...]struct{ fraction, bias int }{backend.Float16: {10, 15}, backend.BFloat16: {7, 127}}

// Float returns element i of a floating-point type.
func Float(t backend.Type, data []byte, i int) float64 {
	bits := Bits(t, data, i)
	switch t {
	case backend.Float64:
		return math.Float64frombits(bits)
	case backend.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	}
	h, sign := halves[t], 1-2*float64(bits>>15)
	exponent, fraction := int(bits&0x7fff>>h.fraction), float64(bits%(1<<h.fraction))
	switch {
	case exponent == 2*h.bias+1 && fraction != 0:
		return math.NaN()
	case exponent == 2*h.bias+1:
		return math.Inf(int(sign))
	case exponent > 0:
		fraction += math.Ldexp(1, h.fraction)
	}
	return sign * math.Ldexp(fraction, max(exponent, 1)-h.bias-h.fraction)
}

// SetFloat stores the nearest value of a floating-point type in element i. The value is not NaN.
func SetFloat(t backend.Type, data []byte, i int, value float64) {
	bits := math.Float64bits(value)
	switch t {
	case backend.Float32:
		bits = uint64(math.Float32bits(float32(value)))
	case backend.Float16, backend.BFloat16:
		h := halves[t]
		// A value is a count of steps from its power of two, and the bits count on from there.
		power := min(max(math.Ilogb(value), 1-h.bias), h.bias+1)
		steps := math.RoundToEven(math.Ldexp(math.Abs(value), h.fraction-power))
		magnitude := min(float64((power+h.bias-1)<<h.fraction)+steps, float64((2*h.bias+1)<<h.fraction))
		bits = bits>>63<<15 | uint64(magnitude)
	}
	SetBits(t, data, i, bits)
}

// Reduce combines each node's inputs from first to last, and then the nodes' results in the same way.
// 16-bit floats accumulate in float32, and integers wrap around.
func Reduce(t backend.Type, r backend.Reduction, nodes ...[][]byte) []byte {
	result := make([]byte, len(nodes[0][0]))
	for i := range len(result) / t.Size() {
		switch {
		case t == backend.Float64:
			SetFloat(t, result, i, fold(r, nodes, func(input []byte) float64 { return Float(t, input, i) }, nil))
		case IsFloat(t):
			total := fold(r, nodes, func(input []byte) float32 { return float32(Float(t, input, i)) }, nil)
			SetFloat(t, result, i, float64(total))
		case IsSigned(t):
			total := fold(r, nodes, func(input []byte) int64 { return int64(Bits(t, input, i)) },
				func(v int64) int64 { return int64(wrap(t, uint64(v))) })
			SetBits(t, result, i, uint64(total))
		default:
			SetBits(t, result, i, fold(r, nodes, func(input []byte) uint64 { return Bits(t, input, i) },
				func(v uint64) uint64 { return wrap(t, v) }))
		}
	}
	return result
}

type number interface {
	int64 | uint64 | float32 | float64
}

// fold reduces one element. narrow, if not nil, cuts the total down to its type.
func fold[T number](r backend.Reduction, nodes [][][]byte, element func([]byte) T, narrow func(T) T) (total T) {
	ranks := 0
	for _, inputs := range nodes {
		partial := element(inputs[0])
		for _, input := range inputs[1:] {
			partial = apply(r, partial, element(input))
		}
		if ranks > 0 {
			partial = apply(r, total, partial)
		}
		total, ranks = partial, ranks+len(inputs)
	}
	if narrow != nil {
		total = narrow(total)
	}
	if r == backend.Avg {
		total /= T(ranks)
	}
	return total
}

func apply[T number](r backend.Reduction, a, b T) T {
	switch r {
	case backend.Prod:
		return a * b
	case backend.Min:
		return min(a, b)
	case backend.Max:
		return max(a, b)
	}
	return a + b
}
