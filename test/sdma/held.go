package main

import (
	_ "embed"
	"errors"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
)

//go:embed hold.ptx
var holdPTX []byte

// held runs an in-place allgather while a kernel of each rank holds every SM. It
// needs an NVIDIA GPU and the staged route. As proof that no SM is free, a copy
// within the device, which is a kernel, must still be waiting afterwards.
func held(r *rank) {
	const size = 32 << 20
	d := r.device
	x, spare := r.alloc(size*r.Size(), 0), must(d.Alloc(2*size))
	own, inputs := x.Range(r.Rank()*size, (r.Rank()+1)*size), r.everyNoise(size, 0)
	r.upload(own, inputs[r.Rank()])

	// More blocks than fit, so that every SM is full.
	multiprocessors := must(d.Multiprocessors())
	grid := cudahip.Grid{Blocks: 8 * multiprocessors, Threads: 512}
	memory := must(unix.Mmap(-1, 0, 4*(16+grid.Blocks), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_SHARED|unix.MAP_ANONYMOUS))
	words := unsafe.Slice((*atomic.Uint32)(unsafe.Pointer(&memory[0])), len(memory)/4)
	holding, copying := must(d.NewStream(false)), must(d.NewStream(true))
	check(errors.Join(d.Copy(copying, spare, spare+size, size), d.Synchronize(copying)))
	check(d.Launch(holding, must(d.Kernel(must(d.LoadModule(holdPTX)), "hold")), grid, must(d.Register(memory))))
	for words[16+multiprocessors].Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(100 * time.Millisecond)
	check(d.Copy(copying, spare, spare+size, size))
	check(r.meet())

	check(r.Stream(1).AllGather(x, own).Wait(r.ctx))
	if must(d.Idle(holding)) {
		check(errors.New("the allgather finished only after the kernel"))
	}
	if must(d.Idle(copying)) {
		check(errors.New("the kernel did not hold every SM"))
	}
	check(r.meet())
	words[0].Store(1)
	check(errors.Join(d.Synchronize(holding), d.Synchronize(copying)))
	r.expect("allgather", x, slices.Concat(inputs...))
}
