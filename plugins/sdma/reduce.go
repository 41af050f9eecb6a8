package sdma

// Copy engines cannot add. So the peers' inputs are copied into scratch memory,
// and one kernel then combines them with this rank's, in rank order.

import (
	_ "embed"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

var (
	//go:embed kernel/reduce.cu
	kernelSource string
	//go:embed kernel/reduce.ptx
	kernelPTX []byte
)

// vectorSize is the width of the kernel's loads.
const vectorSize = 16

// reducer holds the kernels of kernel/reduce.cu.
type reducer struct {
	device    *cudahip.Device
	module    cudahip.Module
	kernels   map[backend.Type]cudahip.Kernel
	maxBlocks int
}

func loadReducer(device *cudahip.Device) (*reducer, error) {
	multiprocessors, err := device.Multiprocessors()
	if err != nil {
		return nil, err
	}
	image := kernelPTX
	if device.Runtime.Platform == cudahip.HIP {
		if image, err = device.CompileHIP(kernelSource); err != nil {
			return nil, fmt.Errorf("compile the reduction kernels: %w", err)
		}
	}
	r := &reducer{device: device, kernels: map[backend.Type]cudahip.Kernel{}, maxBlocks: 16 * multiprocessors}
	if r.module, err = device.LoadModule(image); err != nil {
		return nil, fmt.Errorf("load the reduction kernels: %w", err)
	}
	for t := backend.Int8; t <= backend.Float64; t++ {
		if r.kernels[t], err = device.Kernel(r.module, "reduce_"+t.String()); err != nil {
			return nil, errors.Join(err, r.close())
		}
	}
	return r, nil
}

func (r *reducer) close() error {
	if r == nil {
		return nil
	}
	return r.device.UnloadModule(r.module)
}

// inputs locates the arrays that a kernel combines, as kernel/reduce.cu describes them.
type inputs struct {
	own         span
	others      uint64
	stride      int
	ranks, rank int
}

func (r *reducer) launch(stream cudahip.Stream, t backend.Type, reduction backend.Reduction,
	dst uint64, in inputs) error {
	const threads = 256
	grid := cudahip.Grid{Threads: threads, Blocks: min(in.own.size/(threads*vectorSize)+1, r.maxBlocks)}
	return r.device.Launch(stream, r.kernels[t], grid, dst, in.own.addr, in.others,
		uint64(in.stride), uint64(in.own.size/t.Size()), uint64(in.ranks), uint64(in.rank), uint64(reduction))
}

// reduce sends src[p] to each rank p, and sets dst to the reduction of what this rank gets.
// It takes several passes if the scratch memory cannot hold that.
func (x *call) reduce(dst span, src []span, multicast bool) {
	if x.n == 1 {
		x.queue.copyOnDevices(dst.addr, src[0].addr, dst.size)
		return
	}
	longest := 0
	for _, share := range src {
		longest = max(longest, share.size)
	}
	pass := roundDown(x.s.settings.Scratch/(x.n-1), 256)
	for offset := 0; offset < longest && x.err == nil; offset += pass {
		e := exchange{sends: make([]span, x.n), recvs: make([]span, x.n), multicast: multicast}
		for rank, share := range src {
			e.sends[rank] = share.cut(offset, pass)
		}
		x.reducePass(dst.addr+uint64(offset), e)
	}
}

func (x *call) reducePass(dst uint64, e exchange) {
	in := inputs{own: e.sends[x.rank], ranks: x.n, rank: x.rank}
	if in.own.size == 0 {
		x.exchange(e)
		return
	}
	in.stride = ipc.RoundUp(in.own.size, 256)
	skew := in.own.addr % vectorSize
	if in.others, x.err = x.scratchMemory((x.n-1)*in.stride + int(skew)); x.err != nil {
		return
	}
	in.others += skew
	for rank := range e.recvs {
		if rank != x.rank {
			e.recvs[rank] = span{in.others + uint64(indexAmongPeers(rank, x.rank)*in.stride), in.own.size}
		}
	}
	x.exchange(e)
	x.queue.do(func() error { return x.s.reducer.launch(x.op.Stream, x.op.Type, x.op.Reduction, dst, in) })
}

// scratchSet holds the scratch memory of each place. The last block is the largest, and graphs may use the others.
type scratchSet map[place][]*block

// scratchMemory returns memory that only work in the call's place uses.
func (x *call) scratchMemory(size int) (uint64, error) {
	set := x.s.scratch
	if x.at.capture != 0 {
		set = x.captured
	}
	blocks := set[x.at]
	if len(blocks) > 0 {
		last := blocks[len(blocks)-1]
		if last.size >= size {
			return last.addr, nil
		}
		size = max(size, min(2*last.size, x.s.settings.Scratch))
	}
	b, err := x.s.memory.alloc(ipc.RoundUp(size, leastShared))
	if err != nil {
		return 0, fmt.Errorf("%w: leave more device memory free, or lower --backend-opt scratch", err)
	}
	if x.at.capture == 0 {
		x.s.retireBlocks(blocks...)
		blocks = nil
	}
	set[x.at] = append(blocks, b)
	return b.addr, nil
}
