package reduce

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// repeat returns enough elements with these bits for vectors and a tail.
func repeat(t backend.Type, bits uint64) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, bits)[:t.Size()], 333)
}

func TestKnownResults(t *testing.T) {
	f32 := func(f float32) uint64 { return uint64(math.Float32bits(f)) }
	const minusZero = 0x80000000
	for _, c := range []struct {
		name      string
		t         backend.Type
		reduction backend.Reduction
		inputs    []uint64
		want      uint64
	}{
		{"first to last", backend.Float32, backend.Sum, []uint64{f32(1e8), f32(-1e8), f32(1)}, f32(1)},
		{"first to last, absorbed", backend.Float32, backend.Sum, []uint64{f32(1), f32(1e8), f32(-1e8)}, 0},
		{"-0 is the least zero", backend.Float32, backend.Min, []uint64{0, minusZero, 0}, minusZero},
		{"+0 is the greatest", backend.Float32, backend.Max, []uint64{minusZero, 0, minusZero}, 0},
		{"NaN wins min", backend.Float32, backend.Min, []uint64{f32(1), 0xffa00001, f32(-1)}, nanFloat32},
		{"NaN wins max", backend.Float64, backend.Max, []uint64{0xfff0000000000001, 0}, nanFloat64},
		{"infinities cancel", backend.Float16, backend.Sum, []uint64{0x7c00, 0xfc00}, nanFloat16},
		{"2048+1+1 needs float32", backend.Float16, backend.Sum, []uint64{0x6800, 0x3c00, 0x3c00}, 0x6801},
		{"256+1+1 needs float32", backend.BFloat16, backend.Sum, []uint64{0x4380, 0x3f80, 0x3f80}, 0x4381},
		{"average of the largest", backend.Float16, backend.Avg, []uint64{0x7bff, 0x7bff}, 0x7bff},
		{"subnormals stay", backend.BFloat16, backend.Sum, []uint64{1, 2}, 3},
		{"wraps", backend.Int8, backend.Prod, []uint64{100, 3}, 44},
		{"toward zero", backend.Int32, backend.Avg, []uint64{0xfffffff9, 0}, 0xfffffffd},
		{"unsigned average", backend.Uint64, backend.Avg, []uint64{1 << 63, 2}, 1<<62 + 1},
		{"unsigned order", backend.Uint64, backend.Max, []uint64{1, 1 << 63}, 1 << 63},
		{"signed order", backend.Int64, backend.Max, []uint64{1, 1 << 63}, 1},
		{"more ranks than int8 counts", backend.Int8, backend.Avg, append(make([]uint64, 255), 100), 0},
	} {
		var srcs [][]byte
		for _, bits := range c.inputs {
			srcs = append(srcs, repeat(c.t, bits))
		}
		dst := srcs[len(srcs)-1]
		Combine(c.t, c.reduction, dst, srcs)
		if !bytes.Equal(dst, repeat(c.t, c.want)) {
			t.Errorf("%s: got %x ... %x, want %#x", c.name, dst[:c.t.Size()], dst[len(dst)-c.t.Size():], c.want)
		}
	}
}

func TestHalvesRoundToNearestEven(t *testing.T) {
	for _, format := range []struct {
		from     func(uint16) float32
		to       func(float32) uint16
		infinity uint16
	}{{FromFloat16, ToFloat16, 0x7c00}, {FromBFloat16, ToBFloat16, 0x7f80}} {
		for h := range format.infinity - 1 {
			low, high := format.from(h), format.from(h+1)
			middle := low + (high-low)/2
			for f, want := range map[float32]uint16{
				low: h, -high: 0x8000 | (h + 1), middle: h + h&1,
				math.Nextafter32(middle, low): h, math.Nextafter32(middle, high): h + 1,
			} {
				if got := format.to(f); got != want {
					t.Fatalf("%g became %#x, want %#x", f, got, want)
				}
			}
		}
	}
	if FromFloat16(0x3c00) != 1 || FromFloat16(1) != 0x1p-24 || ToFloat16(65519) != 0x7bff ||
		ToFloat16(65520) != 0x7c00 {
		t.Error("float16 has the wrong scale or range")
	}
}

func TestShortBufferPanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("Run wrote past the end of an output")
		}
	}()
	long := make([]byte, 256)
	Combine(backend.Uint8, backend.Sum, long[:128], [][]byte{long})
}

func TestRunDoesNotAllocate(t *testing.T) {
	buffers := [][]byte{repeat(backend.Float16, 1), repeat(backend.Float16, 2)}
	k := Whole(backend.Float16, backend.Avg, 2)
	if n := testing.AllocsPerRun(10, func() { k.Run(buffers[:1], buffers) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
