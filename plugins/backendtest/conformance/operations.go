package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// lateness is how long a rank holds back, to give a backend time to run ahead wrongly.
const lateness = 50 * time.Millisecond

func checkOpen(r *run) error {
	r.note = fmt.Sprintf("%v placement, stream policy %v", r.setup.Placement, r.setup.StreamPolicy)
	return r.each(1, func(int) error { return nil })
}

// checkCopy sends bytes from private memory through two allocations and the heap, at odd offsets.
func checkCopy(r *run) error {
	sizes := []int{1, 7, 4096, 1<<20 + 1}
	return r.each(len(sizes), func(i int) error {
		n := sizes[i]
		sent, got := pattern(n, r.rank), make([]byte, n)
		first, firstErr := r.world.Alloc(r.ctx, ccl.Uint8, n+1)
		second, secondErr := r.world.Alloc(r.ctx, ccl.Uint8, n+3)
		heap, heapErr := r.world.AllocHost(r.ctx, ccl.Uint8, n)
		if err := errors.Join(firstErr, secondErr, heapErr); err != nil {
			return err
		}
		route := []ccl.Buffer{ccl.Slice(sent), first.Range(1, n+1), second.Range(3, n+3),
			heap, first.Range(0, n), ccl.Slice(got)}
		for hop := 1; hop < len(route); hop++ {
			if err := r.world.Copy(r.ctx, route[hop], route[hop-1]); err != nil {
				return err
			}
		}
		if !bytes.Equal(got, sent) {
			return fmt.Errorf("on rank %d, %d bytes changed on their way to the device and back", r.rank, n)
		}
		return errors.Join(first.Free(), second.Free(), heap.Free())
	})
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

// checkBarrier compares clocks, which the ranks of one node share.
func checkBarrier(r *run) error {
	return r.each(min(r.size, 3), func(late int) error {
		if r.rank == late {
			time.Sleep(lateness)
		}
		entered, _ := time.Now().MarshalBinary() // fails only for odd time zones
		if err := r.world.Barrier(r.ctx); err != nil {
			return err
		}
		left := time.Now()
		entries, err := r.meet(r.ctx, nil, entered)
		if err != nil {
			return err
		}
		var last time.Time
		if err := last.UnmarshalBinary(entries[late]); err == nil && left.Before(last) {
			return fmt.Errorf("rank %d left the barrier before rank %d entered it", r.rank, late)
		}
		return nil
	})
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
