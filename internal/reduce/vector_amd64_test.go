package reduce

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// awkward returns n elements among which zeros, infinities, NaNs and subnormals are common.
func awkward(random *rand.Rand, t backend.Type, n int) []byte {
	sign := uint64(1) << (8*t.Size() - 1)
	infinity := map[backend.Type]uint64{backend.Float16: 0x7c00, backend.BFloat16: 0x7f80,
		backend.Float32: 0x7f800000, backend.Float64: 0x7ff << 52}[t]
	var data []byte
	for range n {
		bits := random.Uint64()
		switch random.IntN(12) {
		case 0, 1, 2:
			bits &= sign
		case 3:
			bits = bits&sign | infinity
		case 4:
			bits |= infinity
		case 5, 6:
			bits &^= infinity
		case 7, 8, 9: // near 1, so that sums round
			bits = bits&^infinity | infinity>>1&infinity
		}
		data = append(data, binary.LittleEndian.AppendUint64(nil, bits)[:t.Size()]...)
	}
	return data
}

func TestVectorsMatchPlainCode(t *testing.T) {
	chosen := vectors
	defer func() { vectors = chosen }()
	for name, set := range map[string]struct {
		present bool
		kernels []vectorKernel
	}{"AVX2": {hasAVX2, avx2Kernels}, "AVX-512": {hasAVX512, avx512Kernels}} {
		t.Run(name, func(t *testing.T) {
			if !set.present {
				t.Skip("this processor lacks it")
			}
			vectors = vectorTable{}
			vectors.fill(set.kernels)
			random := rand.New(rand.NewPCG(1, 2))
			for typ := backend.Int8; typ <= backend.Float64; typ++ {
				for r := backend.Sum; r <= backend.Avg; r++ {
					for _, inputs := range []int{1, 2, 3, 7} {
						for _, k := range []Kernel{Whole(typ, r, inputs), Partial(typ, r), Final(typ, r, 11)} {
							compareWithPlain(t, random, k, inputs)
						}
					}
				}
			}
		})
	}
}

func compareWithPlain(t *testing.T, random *rand.Rand, k Kernel, inputs int) {
	if vectors[k.in][k.out][k.reduction] == nil {
		t.Fatalf("%+v has no vector code", k)
	}
	for _, n := range []int{0, 1, 3, 4, 16, 64, 95, 1024, 1000 + random.IntN(300)} {
		skip := random.IntN(2)
		k.Uncached = random.IntN(2) == 0
		srcs := make([][]byte, inputs)
		for i := range srcs {
			srcs[i] = awkward(random, k.in, skip+n)[skip*k.in.Size():]
		}
		size := n * k.out.Size()
		want, guarded := make([]byte, size+64), make([]byte, size+64)
		k.runPlain([][]byte{want}, srcs, 0, n)
		dsts := [][]byte{guarded[:size]}
		if k.in == k.out {
			dsts = append(dsts, srcs[random.IntN(inputs)])
		}
		k.Run(dsts, srcs)
		if !bytes.Equal(guarded, want) || !bytes.Equal(dsts[len(dsts)-1], want[:size]) {
			t.Fatalf("%+v differs from the plain code on %d inputs of %d elements", k, inputs, n)
		}
	}
}
