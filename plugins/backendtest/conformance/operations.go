package conformance

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// lateness is how long a rank holds back, to give a backend time to run ahead wrongly.
const lateness = 50 * time.Millisecond

func checkOpen(r *run) error {
	r.note = fmt.Sprintf("%v placement, stream policy %v", r.setup.Placement, r.setup.StreamPolicy)
	if nodes := len(slices.Compact(slices.Sorted(slices.Values(r.control.Config().Nodes)))); nodes > 1 {
		r.note += fmt.Sprintf(", %d nodes", nodes)
	}
	return r.each(1, func(int) error { return nil })
}

func pattern(n, seed int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(data) // never fails
	return data
}

// verify runs cases, with a seed and a root for each.
func (r *run) verify(cases []ccltest.Case) error {
	return r.each(len(cases), func(i int) error {
		c := cases[i]
		c.Seed, c.Root = uint64(i), i%r.size
		return ccltest.Check(r.ctx, r.world, c)
	})
}

// variants lists a kind with every type and, if it reduces, every reduction.
func variants(kind backend.Kind) []ccltest.Case {
	var cases []ccltest.Case
	for t := ccl.Int8; t <= ccl.Float64; t++ {
		for reduction := ccl.Sum; reduction == ccl.Sum || reduction <= ccl.Avg && kind.Reduces(); reduction++ {
			cases = append(cases, ccltest.Case{Kind: kind, Type: t, Reduction: reduction, Count: 64})
		}
	}
	return cases
}

// typical returns a case that the backend itself takes if there is one, float32 sum by choice.
func (r *run) typical(kind backend.Kind, count int) ccltest.Case {
	c := ccltest.Case{Kind: kind, Type: ccl.Float32, Reduction: ccl.Sum}
	for _, other := range variants(kind) {
		if !r.declares(c) && r.declares(other) {
			c = other
		}
	}
	c.Count = count
	return c
}

func (r *run) declares(c ccltest.Case) bool {
	return r.setup.Backend.Supports(c.Kind, c.Type, c.Reduction)
}

func checkKind(r *run, kind backend.Kind) error {
	cases, declared := variants(kind), 0
	for _, c := range cases {
		if r.declares(c) {
			declared++
		}
	}
	switch declared {
	case 0:
		r.note = "by fallback"
	case len(cases):
		r.note = "declared"
	default:
		r.note = fmt.Sprintf("%d declared, the rest by fallback", declared)
	}
	if kind == backend.Barrier {
		return checkBarrier(r)
	}
	return r.verify(cases)
}

// dataKinds lists the kinds that move data.
func dataKinds() []backend.Kind {
	kinds := []backend.Kind{backend.Batch}
	for kind := backend.AllReduce; kind < backend.Barrier; kind++ {
		kinds = append(kinds, kind)
	}
	return kinds
}

func checkSizes(r *run, inPlace bool) error {
	var cases []ccltest.Case
	for _, kind := range dataKinds() {
		if inPlace && (kind == backend.Batch || kind == backend.AllToAllV) {
			continue
		}
		for _, count := range []int{0, 1, r.size + 1, 1023, 65537} {
			c := r.typical(kind, count)
			c.InPlace = inPlace
			if !kind.Reduces() && count < 65537 {
				c.Type = ccl.Uint8 // for addresses and lengths of no alignment
			}
			cases = append(cases, c)
		}
	}
	return r.verify(cases)
}

// checkPrecision uses every bit of a type, where the other checks use small whole numbers.
// To stay short, it tries reductions other than the sum only in an allreduce.
func checkPrecision(r *run) error {
	var cases []ccltest.Case
	for _, kind := range dataKinds() {
		for _, c := range variants(kind) {
			chosen := c.Reduction == ccl.Sum || kind == backend.AllReduce && c.Reduction != ccl.Avg
			if kind.Reduces() && chosen && r.declares(c) {
				c.EveryBit = true
				cases = append(cases, c)
			}
		}
	}
	if cases == nil {
		return skip("no sum and no allreduce is declared")
	}
	return r.verify(cases)
}

// checkMessageOrder sends several messages of one size to the next rank, in one batch.
func checkMessageOrder(r *run) error {
	const messages, size = 4, 1000
	next, previous := (r.rank+1)%r.size, (r.rank+r.size-1)%r.size
	return r.each(1, func(int) error {
		memory, err := r.world.Alloc(r.ctx, ccl.Uint8, 2*messages*size)
		if err != nil {
			return err
		}
		out, in := memory.Range(0, messages*size), memory.Range(messages*size, 2*messages*size)
		var transfers []ccl.Transfer
		for start := 0; start < out.Len(); start += size {
			transfers = append(transfers,
				ccl.SendTo(out.Range(start, start+size), next), ccl.RecvFrom(in.Range(start, start+size), previous))
		}
		got := make([]byte, in.Len())
		if err = r.world.Copy(r.ctx, out, ccl.Slice(pattern(out.Len(), r.rank))); err == nil {
			err = r.world.Batch(r.ctx, transfers...)
		}
		if err == nil {
			err = r.world.Copy(r.ctx, ccl.Slice(got), in)
		}
		if err != nil {
			return err
		}
		if !bytes.Equal(got, pattern(len(got), previous)) {
			return fmt.Errorf("on rank %d, %d messages from rank %d did not arrive in the order in which they "+
				"were sent", r.rank, messages, previous)
		}
		return memory.Free()
	})
}

func checkLarge(r *run) error {
	const count = 1<<21 + 3
	r.note = "up to 8 MiB a rank"
	return r.verify([]ccltest.Case{
		r.typical(backend.AllReduce, count/4), r.typical(backend.Broadcast, count),
		r.typical(backend.AllGather, count/r.size), r.typical(backend.AllToAll, count/r.size),
	})
}

func checkHostMemory(r *run) error {
	if !r.setup.Backend.HostMemory {
		return skip("not declared")
	}
	var cases []ccltest.Case
	for _, kind := range dataKinds() {
		c := r.typical(kind, 1001)
		c.Memory = ccltest.MixedHost
		cases = append(cases, c)
	}
	return r.verify(cases)
}

func checkPrograms(r *run) error {
	r.note = "random, over 4 streams and sub-groups"
	return r.each(2, func(seed int) error { return ccltest.Program(r.ctx, r.world, uint64(seed), 40, 1000) })
}
