package reduce

//go:generate go -C gen run . -out ../kernels_amd64.s

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// vectorKernel is one function in assembly.
type vectorKernel struct {
	in, out   backend.Type
	reduction backend.Reduction
	// lanes is the number of elements in a vector, a power of two.
	lanes int
	// run handles count elements, a multiple of lanes. Only float sums use
	// divisor. With uncached, outputs must be aligned to a cache line.
	run func(dsts, srcs [][]byte, count int, divisor float64, uncached bool)
}

// vectorTable finds a kernel by input type, output type and reduction.
type vectorTable [backend.Float64 + 1][backend.Float64 + 1][backend.Max + 1]*vectorKernel

var (
	// Every processor with AVX2 and FMA has F16C too, which package cpu does not report.
	hasAVX2   = cpu.X86.HasAVX2 && cpu.X86.HasFMA
	hasAVX512 = hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL

	vectors = bestKernels()
)

func bestKernels() (t vectorTable) {
	if hasAVX512 {
		t.fill(avx512Kernels)
	} else if hasAVX2 {
		t.fill(avx2Kernels)
	}
	return t
}

func (t *vectorTable) fill(kernels []vectorKernel) {
	for i, v := range kernels {
		t[v.in][v.out][v.reduction] = &kernels[i]
	}
}

// runVector handles the leading whole vectors, and returns how many elements that was.
func (k *Kernel) runVector(dsts, srcs [][]byte, count int) int {
	v := vectors[k.in][k.out][k.reduction]
	if v == nil || count < v.lanes {
		return 0
	}
	count &^= v.lanes - 1
	if k.divisor != 1 && k.in < backend.Float16 {
		// There is no vector division of integers: sum first, then divide the sums.
		v.run(dsts[:1], srcs, count, 1, false)
		k.runPlain(dsts, dsts[:1], 0, count)
		return count
	}
	v.run(dsts, srcs, count, float64(k.divisor), k.Uncached && lineAligned(dsts))
	return count
}

func lineAligned(buffers [][]byte) bool {
	var addresses uintptr
	for _, b := range buffers {
		addresses |= uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	}
	return addresses%64 == 0
}
