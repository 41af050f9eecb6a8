package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"   //nolint:staticcheck // so that the code reads as assembly
	. "github.com/mmcloughlin/avo/operand" //nolint:staticcheck // likewise
	"github.com/mmcloughlin/avo/reg"
)

// Constants, as patterns of 64 bits that fill a vector.
const (
	sign32    = 0x80000000_80000000
	sign64    = 0x80000000_00000000
	nan32     = 0x7fc00000_7fc00000
	nan64     = 0x7ff80000_00000000
	belowHalf = 0x00007fff_00007fff
	evenBytes = 0x00ff00ff_00ff00ff
)

// unordered is the predicate of VCMPPS that holds for NaN.
const unordered = 3

func (k *kernel) vector() reg.VecVirtual { return pick(k.width == 64, ZMM, YMM)() }

func (k *kernel) halfVector() reg.VecVirtual { return pick(k.width == 64, YMM, XMM)() }

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func (k *kernel) double() bool { return k.laneSize() == 8 }
func (k *kernel) sign() uint64 { return pick[uint64](k.double(), sign64, sign32) }
func (k *kernel) nan() uint64  { return pick[uint64](k.double(), nan64, nan32) }

// negated reports whether the kernel finds a maximum as the minimum of the
// negatives. VMINPS in both directions, ORed, treats NaN and -0 as we want; VMAXPS has no such trick.
func (k *kernel) negated() bool { return k.float() && k.reduction == "Max" }

func (k *kernel) loadConstants() {
	k.constants = map[uint64]reg.VecVirtual{}
	add := func(needed bool, pattern uint64) {
		if !needed {
			return
		}
		scalar, v := GP64(), k.vector()
		MOVQ(U64(pattern), scalar)
		VMOVQ(scalar, v.AsX())
		VPBROADCASTQ(v.AsX(), v)
		k.constants[pattern] = v
	}
	compares := k.reduction == "Min" || k.reduction == "Max"
	add(k.float(), k.nan())
	add(k.negated() || compares && k.in.name == "Uint64" && k.width == 32, k.sign())
	add(k.out == bfloat16, belowHalf)
	add(k.in.size == 1 && k.reduction == "Prod", evenBytes)
}

// prepareDivision loads the divisor, and returns what emits the division of a float sum by it.
func (k *kernel) prepareDivision() func(acc []reg.VecVirtual, label string) {
	if !k.float() || k.reduction != "Sum" {
		return func([]reg.VecVirtual, string) {}
	}
	divisor, differs, one := k.vector(), GP64(), GP64()
	argument, err := Param("divisor").Resolve()
	if err != nil {
		panic(err)
	}
	VMOVSD(argument.Addr, divisor.AsX())
	VMOVQ(divisor.AsX(), differs)
	MOVQ(U64(math.Float64bits(1)), one)
	XORQ(one, differs)
	if k.double() {
		VBROADCASTSD(divisor.AsX(), divisor)
	} else {
		VCVTSD2SS(divisor.AsX(), divisor.AsX(), divisor.AsX())
		VBROADCASTSS(divisor.AsX(), divisor)
	}
	return func(acc []reg.VecVirtual, label string) {
		TESTQ(differs, differs)
		JZ(LabelRef(label))
		for _, v := range acc {
			pick(k.double(), VDIVPD, VDIVPS)(divisor, v, v)
		}
		Label(label)
	}
}

// load returns one vector of input, in the form in which it is accumulated.
func (k *kernel) load(from Mem) reg.VecVirtual {
	v := k.vector()
	switch k.in {
	case float16:
		VCVTPH2PS(from, v)
	case bfloat16:
		VPMOVZXWD(from, v)
		VPSLLD(U8(16), v, v)
	default:
		VMOVUPS(from, v)
	}
	if k.negated() {
		VXORPS(k.constants[k.sign()], v, v)
	}
	return v
}

// fold combines x, which it may change, into acc.
func (k *kernel) fold(acc, x reg.VecVirtual) {
	switch {
	case k.float() && k.reduction == "Sum":
		pick(k.double(), VADDPD, VADDPS)(x, acc, acc)
	case k.float() && k.reduction == "Prod":
		pick(k.double(), VMULPD, VMULPS)(x, acc, acc)
	case k.float():
		minimum, other := pick(k.double(), VMINPD, VMINPS), k.vector()
		minimum(acc, x, other)
		minimum(x, acc, acc)
		VORPS(other, acc, acc)
	case k.reduction == "Sum":
		map[int]func(...Op){1: VPADDB, 4: VPADDD, 8: VPADDQ}[k.in.size](x, acc, acc)
	case k.reduction == "Prod":
		k.multiplyIntegers(acc, x)
	case k.double() && k.width == 32:
		k.selectQuadwords(acc, x)
	default:
		map[string]func(...Op){
			"MinInt8": VPMINSB, "MinUint8": VPMINUB, "MinInt32": VPMINSD, "MinUint32": VPMINUD,
			"MinInt64": VPMINSQ, "MinUint64": VPMINUQ,
			"MaxInt8": VPMAXSB, "MaxUint8": VPMAXUB, "MaxInt32": VPMAXSD, "MaxUint32": VPMAXUD,
			"MaxInt64": VPMAXSQ, "MaxUint64": VPMAXUQ,
		}[k.reduction+k.in.name](x, acc, acc)
	}
}

func (k *kernel) multiplyIntegers(acc, x reg.VecVirtual) {
	switch {
	case k.in.size == 1: // as words: even bytes, then odd ones
		even := k.vector()
		VPMULLW(x, acc, even)
		VANDPS(k.constants[evenBytes], even, even)
		VPSRLW(U8(8), x, x)
		VANDNPS(acc, k.constants[evenBytes], acc)
		VPMULLW(x, acc, acc)
		VORPS(even, acc, acc)
	case k.in.size == 4:
		VPMULLD(x, acc, acc)
	case k.width == 64:
		VPMULLQ(x, acc, acc)
	default: // from products of 32-bit halves
		cross, other := k.vector(), k.vector()
		VPSRLQ(U8(32), acc, cross)
		VPMULUDQ(x, cross, cross)
		VPSRLQ(U8(32), x, other)
		VPMULUDQ(acc, other, other)
		VPADDQ(other, cross, cross)
		VPSLLQ(U8(32), cross, cross)
		VPMULUDQ(x, acc, acc)
		VPADDQ(cross, acc, acc)
	}
}

// selectQuadwords is the 64-bit minimum and maximum that AVX2 lacks.
func (k *kernel) selectQuadwords(acc, x reg.VecVirtual) {
	a, b, take := acc, x, k.vector()
	if k.unsigned() {
		a, b = k.vector(), k.vector()
		VPXOR(k.constants[sign64], acc, a)
		VPXOR(k.constants[sign64], x, b)
	}
	if k.reduction == "Min" {
		VPCMPGTQ(b, a, take)
	} else {
		VPCMPGTQ(a, b, take)
	}
	VPBLENDVB(take, x, acc, acc)
}

// finish returns the register that holds acc as output elements.
func (k *kernel) finish(acc reg.VecVirtual) reg.Register {
	if !k.float() {
		return acc
	}
	if k.negated() {
		VXORPS(k.constants[k.sign()], acc, acc)
	}
	compare, nan := pick(k.double(), VCMPPD, VCMPPS), k.constants[k.nan()]
	if k.width == 64 {
		mask := K()
		compare(U8(unordered), acc, acc, mask)
		pick(k.double(), VMOVAPD, VMOVAPS)(nan, mask, acc)
	} else {
		mask := k.vector()
		compare(U8(unordered), acc, acc, mask)
		VBLENDVPS(mask, nan, acc, acc)
	}
	switch k.out {
	case float16:
		narrow := k.halfVector()
		VCVTPS2PH(U8(0), acc, narrow) // 0 rounds to nearest even
		return narrow
	case bfloat16:
		return k.roundToBFloat16(acc)
	}
	return acc
}

// roundToBFloat16 avoids VCVTNEPS2BF16, which flushes subnormals to zero.
func (k *kernel) roundToBFloat16(acc reg.VecVirtual) reg.Register {
	odd, narrow := k.vector(), k.halfVector()
	VPSLLD(U8(15), acc, odd)
	VPSRLD(U8(31), odd, odd)
	VPADDD(k.constants[belowHalf], acc, acc)
	VPADDD(odd, acc, acc)
	VPSRLD(U8(16), acc, acc)
	if k.width == 64 {
		VPMOVDW(acc, narrow)
	} else {
		VEXTRACTI128(U8(1), acc, narrow)
		VPACKUSDW(narrow, acc.AsX(), narrow)
	}
	return narrow
}
