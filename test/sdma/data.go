package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// combined is the host's reduction of inputs.
func combined(t ccl.Type, op ccl.Reduction, inputs [][]byte) []byte {
	result := make([]byte, len(inputs[0]))
	reduce.Combine(t, op, result, inputs)
	return result
}

// share returns part i of n of each input.
func share(inputs [][]byte, i int) [][]byte {
	parts := make([][]byte, len(inputs))
	for rank, input := range inputs {
		size := len(input) / len(inputs)
		parts[rank] = input[i*size : (i+1)*size]
	}
	return parts
}

// edges holds zero, the least subnormal, one, the largest number, infinity and a signalling NaN.
var edges = map[ccl.Type][]uint64{
	ccl.Float16:  {0, 1, 0x3c00, 0x7bff, 0x7c00, 0x7c01},
	ccl.BFloat16: {0, 1, 0x3f80, 0x7f7f, 0x7f80, 0x7f81},
	ccl.Float32:  {0, 1, 0x3f800000, 0x7f7fffff, 0x7f800000, 0x7f800001},
	ccl.Float64:  {0, 1, math.Float64bits(1), math.Float64bits(math.MaxFloat64), 0x7ff << 52, 0x7ff<<52 | 1},
}

// bits compares the kernels with the host's reductions, on random bits and edge values, at every kind of alignment.
func bits(r *rank) {
	const count = 20011
	dst, src := r.alloc(8*count+16, 0), r.alloc(8*count+16, 0)
	random := rand.New(rand.NewPCG(1, 2))
	for t := ccl.Int8; t <= ccl.Float64; t++ {
		size := t.Size()
		inputs := r.everyNoise(count*size, int(t))
		for _, input := range inputs {
			for i := 0; i < count/4 && edges[t] != nil; i++ {
				edge := edges[t][random.IntN(len(edges[t]))] | random.Uint64N(2)<<(8*size-1)
				copy(input[i*size:], binary.LittleEndian.AppendUint64(nil, edge)[:size])
			}
		}
		for op := ccl.Sum; op <= ccl.Avg; op++ {
			from := (int(op) + r.Rank()) * size % 16
			to := (from + r.Rank()%2*size) % 16
			x, y := src.Range(from, from+count*size).As(t), dst.Range(to, to+count*size).As(t)
			r.upload(x, inputs[r.Rank()])
			check(r.AllReduce(r.ctx, y, x, op))
			r.expect(fmt.Sprint(op, " of ", t), y, combined(t, op, inputs))
		}
	}
}

// long moves odd lengths at odd addresses, many times a transit buffer if chunk
// and scratch are small. The ranks use gorun's memory or their own, and enqueue
// in rising or falling order, so that each end of a link owns it in each way.
func long(r *rank) {
	const size = 1<<20 + 4*777
	n, me := r.Size(), r.Rank()
	for round := range 4 {
		alloc := r.alloc
		if (me+round/2)%2 == 1 {
			alloc = r.allocOwn
		}
		dst, src := alloc(n*size, 4*(me+1)), alloc(n*size, 12)
		inputs := r.everyNoise(n*size, round)
		run := func(what string, start func(ccl.Stream) *ccl.Work, result ccl.Buffer, want []byte) {
			r.upload(src, inputs[me])
			var work *ccl.Work
			for turn := range n {
				if turn == []int{me, n - 1 - me}[round%2] {
					work = start(r.Stream(1))
				}
				check(r.meet())
			}
			check(work.Wait(r.ctx))
			r.expect(fmt.Sprint(what, " in round ", round), result, want)
		}
		first := dst.Range(0, size)
		run("allgather",
			func(s ccl.Stream) *ccl.Work { return s.AllGather(dst.Range(1, 1+n*(size-1)), src.Range(1, size)) },
			dst.Range(1, size), inputs[0][1:size])
		run("alltoall", func(s ccl.Stream) *ccl.Work { return s.AllToAll(dst, src) }, dst,
			slices.Concat(share(inputs, me)...))
		run("reducescatter", func(s ccl.Stream) *ccl.Work {
			return s.ReduceScatter(first.As(ccl.Float32), src.As(ccl.Float32), ccl.Sum)
		}, first, combined(ccl.Float32, ccl.Sum, share(inputs, me)))
		run("allreduce",
			func(s ccl.Stream) *ccl.Work { return s.AllReduce(src.As(ccl.BFloat16), src.As(ccl.BFloat16), ccl.Avg) },
			src, combined(ccl.BFloat16, ccl.Avg, inputs))
		run("broadcast", func(s ccl.Stream) *ccl.Work { return s.Broadcast(src, round%n) }, src, inputs[round%n])
		run("batch", func(s ccl.Stream) *ccl.Work {
			return s.Batch(ccl.RecvFrom(first, r.previous), ccl.SendTo(src.Range(0, size), r.next),
				ccl.SendTo(src.Range(size, n*size), r.next), ccl.RecvFrom(dst.Range(size, n*size), r.previous))
		}, dst, inputs[r.previous])
	}
}

// free replaces buffers that peers have mapped. A stale mapping would send the data to the old memory.
func free(r *rank) {
	const size = 2 << 20
	for round := range 8 {
		x := must(r.Alloc(r.ctx, ccl.Uint8, size*r.Size()))
		own, inputs := x.Range(r.Rank()*size, (r.Rank()+1)*size), r.everyNoise(size, round)
		r.upload(own, inputs[r.Rank()])
		check(r.AllGather(r.ctx, x, own))
		r.expect("allgather", x, slices.Concat(inputs...))
		check(x.Free())
	}
}
