package reduce

import "math"

// The NaN that stands for every NaN in a result.
const (
	nanFloat16  = 0x7e00
	nanBFloat16 = 0x7fc0
	nanFloat32  = 0x7fc00000
	nanFloat64  = 0x7ff8000000000000
)

// FromBFloat16 returns the value of a bfloat16's bits.
func FromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToBFloat16 returns the bits of the bfloat16 nearest to f, with ties to even.
func ToBFloat16(f float32) uint16 {
	if f != f {
		return nanBFloat16
	}
	bits := math.Float32bits(f)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromFloat16 returns the value of an IEEE binary16's bits.
func FromFloat16(h uint16) float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case magnitude >= 0x7c00: // infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | magnitude<<13)
	case magnitude < 0x0400: // subnormal
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + (127-15)<<23))
}

// ToFloat16 returns the bits of the IEEE binary16 nearest to f, with ties to even.
func ToFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, magnitude := uint16(bits>>16&0x8000), bits&0x7fffffff
	switch {
	case f != f:
		return nanFloat16
	case magnitude >= (127+16)<<23:
		return sign | 0x7c00
	case magnitude < (127-14)<<23:
		// The last place of 0.5 is worth 2^-24, as a subnormal's is, so the addition rounds.
		return sign | uint16(math.Float32bits(math.Float32frombits(magnitude)+0.5))
	}
	magnitude -= (127 - 15) << 23
	return sign | uint16((magnitude+0xfff+magnitude>>13&1)>>13)
}
