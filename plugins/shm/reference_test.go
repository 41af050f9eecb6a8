package shm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/reduce/serial"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// trial is one collective with every rank's input and, worked out serially, its result.
type trial struct {
	op              backend.Op
	counts          [][]int // counts[q][r] elements go from rank q to rank r
	inputs, results [][]byte
	// memory picks the kind of the ranks' buffers: all private, all in the heap, or mixed.
	memory int
	seed   uint64
}

// awkwardSizes lie on both sides of each size at which the algorithm changes.
var awkwardSizes = []int{0, 1, 8, 96, 104, 256, 264, 512, 1000, 1024, 1032, 2048, 5464,
	8200, 16392, 40000, 65544, 150000, 300008, 1200000}

func newTrial(random *rand.Rand, seq uint64, nodes []int, largest int) *trial {
	n := len(nodes)
	t := &trial{memory: random.IntN(4), seed: random.Uint64(), op: backend.Op{
		Seq: seq, Kind: backend.AllReduce + backend.Kind(random.IntN(int(backend.Barrier))), Root: random.IntN(n),
		Type: backend.Int8 + backend.Type(random.IntN(10)), Reduction: backend.Sum + backend.Reduction(random.IntN(5)),
	}}
	op := &t.op
	if random.IntN(5) == 0 {
		op.Kind = backend.AllReduce
	}
	if op.Kind > backend.Broadcast {
		largest /= n
	}
	op.Count = min(awkwardSizes[random.IntN(len(awkwardSizes))], largest) / op.Type.Size()
	for range n {
		row := slices.Repeat([]int{op.Count}, n)
		for r := 0; r < n && op.Kind.Shape().Uneven; r++ {
			row[r] = min(random.IntN(4), 1) * random.IntN(op.Count+1)
		}
		t.counts = append(t.counts, row)
	}
	t.solve(random, nodes)
	return t
}

// evenTrial returns the trial of an operation without counts, on a kind of memory.
func evenTrial(random *rand.Rand, nodes []int, memory int, op backend.Op) *trial {
	t := &trial{op: op, memory: memory, seed: random.Uint64()}
	t.counts = slices.Repeat([][]int{slices.Repeat([]int{op.Count}, len(nodes))}, len(nodes))
	t.solve(random, nodes)
	return t
}

// noise returns random elements. Floats have about one size, so that the order of a sum shows in its last bits.
func noise(random *rand.Rand, t backend.Type, count int) []byte {
	one := map[backend.Type]uint64{backend.Float16: 0x3c003c003c003c00,
		backend.BFloat16: 0x3f803f803f803f80, backend.Float32: 0x3f8000003f800000, backend.Float64: 0x3ff << 52}[t]
	data := make([]byte, 0, count*t.Size()+8)
	for len(data) < count*t.Size() {
		bits := random.Uint64()
		if one != 0 {
			bits = bits&^(one|one<<1) | one
		}
		data = binary.NativeEndian.AppendUint64(data, bits)
	}
	return data[:count*t.Size()]
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func (t *trial) share(data []byte, counts []int, rank int) []byte {
	return data[sum(counts[:rank])*t.op.Type.Size():][:counts[rank]*t.op.Type.Size()]
}

// even returns the kind, with each uneven one replaced by its even counterpart.
func (t *trial) even() backend.Kind {
	if t.op.Kind.Shape().Uneven {
		return t.op.Kind - backend.AllGatherV + backend.AllGather
	}
	return t.op.Kind
}

func (t *trial) solve(random *rand.Rand, nodes []int) {
	op, shares := &t.op, t.counts[0]
	for q := range nodes {
		count := map[backend.Kind]int{
			backend.AllReduce: op.Count, backend.Reduce: op.Count, backend.Broadcast: op.Count,
			backend.AllGather: shares[q], backend.Gather: shares[q], backend.ReduceScatter: sum(shares),
			backend.AllToAll: sum(t.counts[q]),
		}[t.even()]
		if t.even() == backend.Scatter && q == op.Root {
			count = sum(shares)
		}
		t.inputs = append(t.inputs, noise(random, op.Type, count))
	}
	var reduced []byte
	if op.Kind.Reduces() {
		reduced = t.reduced(nodes)
	}
	t.results = make([][]byte, len(nodes))
	for r := range nodes {
		switch kind := t.even(); {
		case kind == backend.AllReduce || kind == backend.Reduce && r == op.Root:
			t.results[r] = reduced
		case kind == backend.Broadcast:
			t.results[r] = t.inputs[op.Root]
		case kind == backend.AllGather || kind == backend.Gather && r == op.Root:
			t.results[r] = slices.Concat(t.inputs...)
		case kind == backend.Scatter:
			t.results[r] = t.share(t.inputs[op.Root], shares, r)
		case kind == backend.ReduceScatter:
			t.results[r] = t.share(reduced, shares, r)
		case kind == backend.AllToAll:
			for q := range nodes {
				t.results[r] = append(t.results[r], t.share(t.inputs[q], t.counts[q], r)...)
			}
		}
	}
}

// reduced combines the inputs in rank order within each node, then in node order.
func (t *trial) reduced(nodes []int) []byte {
	var byNode [][][]byte
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		var inputs [][]byte
		for q, input := range t.inputs {
			if nodes[q] == node {
				inputs = append(inputs, input)
			}
		}
		byNode = append(byNode, inputs)
	}
	return serial.Reduce(t.op.Type, t.op.Reduction, byNode...)
}

// run does a rank's part, and checks its buffers.
func (t *trial) run(r *testRank) error {
	op, me := t.op, r.rank()
	random := rand.New(rand.NewPCG(t.seed, uint64(me)))
	place := func(data []byte) backend.Buffer {
		b := r.buffer(data, t.memory == 1 || t.memory > 1 && random.IntN(2) == 0, random.IntN(3)*op.Type.Size())
		b.Host[:b.Size+1][b.Size] = 0xa5
		return b
	}
	input, want := t.inputs[me], t.results[me]
	op.Src, op.Dst = place(input), place(bytes.Repeat([]byte{0xee}, len(want)))
	inPlace, own := random.IntN(2) == 0, sum(t.counts[0][:me])*op.Type.Size()
	guarded := op.Dst
	switch kind := t.even(); {
	case kind == backend.Broadcast:
		op.Dst, op.Src, inPlace = op.Src, backend.Buffer{}, true
	case !inPlace || len(want) == 0 || len(input) == 0 || kind == backend.AllToAll:
		inPlace = false
	case kind == backend.AllReduce || kind == backend.Reduce:
		op.Dst, guarded = op.Src, op.Src
	case kind == backend.AllGather || kind == backend.Gather:
		op.Src = op.Dst.Slice(own, len(input))
		copy(op.Src.Host, input)
	default:
		op.Dst, guarded = op.Src.Slice(own, len(want)), op.Src
	}
	if op.Counts = t.counts[0]; op.Kind == backend.AllToAllV {
		op.Counts, op.SrcCounts = nil, t.counts[me]
		for _, row := range t.counts {
			op.Counts = append(op.Counts, row[me])
		}
	}
	if random.IntN(10) == 0 {
		time.Sleep(time.Duration(random.IntN(500)) * time.Microsecond)
	}

	err := r.submit(&op)
	switch {
	case err != nil:
	case !bytes.Equal(op.Dst.Host, want):
		err = fmt.Errorf("wrong result")
	case guarded.Host[:guarded.Size+1][guarded.Size] != 0xa5:
		err = fmt.Errorf("wrote past the end")
	case !inPlace && !bytes.Equal(op.Src.Host, input):
		err = fmt.Errorf("changed its source")
	}
	// A peer that still read these would now get a wrong result.
	clear(op.Src.Host)
	clear(op.Dst.Host)
	if err != nil {
		return fmt.Errorf("collective %d, %s, memory %d, in place %v: %w",
			op.Seq, argumentsOf(&op).describe(), t.memory, inPlace, err)
	}
	return nil
}
