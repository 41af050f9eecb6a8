// Package ccltest compares operations with a plain serial reference. Every rank
// works out every rank's input from a seed, so checking needs no communication.
package ccltest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/reduce/serial"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Memory says where a case's buffers are.
type Memory int

// The choices of memory.
const (
	// Allocated is memory from Comm.Alloc: the device's, if the backend has one.
	Allocated Memory = iota
	// Heap is memory from Comm.AllocHost.
	Heap
	// Private is ordinary slices.
	Private
	// MixedHost picks Heap or Private for each buffer of each rank.
	MixedHost
)

func (m Memory) String() string { return [...]string{"allocated", "heap", "private", "mixed"}[m] }

// Case is one operation. Every rank must be given the same.
type Case struct {
	// Kind is from AllReduce to Batch. A Batch exchanges uneven amounts between all pairs.
	Kind      backend.Kind
	Type      ccl.Type
	Reduction ccl.Reduction
	// Count is a share's length, or for uneven shares the longest.
	Count   int
	Root    int
	InPlace bool
	Memory  Memory
	// RankOrder uses inputs whose result depends on the order of reduction, and demands rank order.
	RankOrder bool
	// EveryBit uses inputs that fill their type and need rounding, yet give one result in any order. It is not for Avg.
	EveryBit bool
	Seed     uint64
}

func (c Case) String() string {
	text := fmt.Sprintf("%v of %d %v", c.Kind, c.Count, c.Type)
	if c.Kind.Reduces() {
		text += fmt.Sprint(" by ", c.Reduction)
	}
	if c.InPlace {
		text += " in place"
	}
	return fmt.Sprintf("%s (root %d, %v memory, seed %d)", text, c.Root, c.Memory, c.Seed)
}

// RandomCase draws a case of one kind. Its count is at most maxCount, and often
// 0, 1 or beside a power of two.
func RandomCase(random *rand.Rand, kind backend.Kind, ranks, maxCount int) Case {
	count := maxCount >> random.IntN(20)
	switch random.IntN(4) {
	case 0:
		count = random.IntN(count + 1)
	case 1:
		count = 1<<random.IntN(20) + random.IntN(3) - 1
	case 2:
		count = random.IntN(2 * ranks)
	}
	return Case{
		Kind: kind, Type: ccl.Int8 + ccl.Type(random.IntN(10)), Reduction: ccl.Sum + ccl.Reduction(random.IntN(5)),
		Count: min(count, maxCount), Root: random.IntN(ranks), InPlace: random.IntN(2) == 0, Seed: random.Uint64(),
	}
}

// amount returns how many elements go from one rank to another, or into that one's reduction.
func (c Case) amount(from, to int) int {
	uneven := func(a, b int) int {
		random := rand.New(rand.NewPCG(c.Seed, uint64(a)<<32|uint64(b)))
		return min(max(random.IntN(2*c.Count+1)-c.Count/2, 0), c.Count)
	}
	switch c.Kind {
	case backend.AllGatherV, backend.GatherV:
		return uneven(from, from)
	case backend.ScatterV, backend.ReduceScatterV:
		return uneven(to, to)
	case backend.AllToAllV, backend.Batch:
		return uneven(from, to)
	case backend.Barrier:
		return 0
	}
	return c.Count
}

func (c Case) is(kinds ...backend.Kind) bool { return slices.Contains(kinds, c.Kind) }

// splitsSource says that a rank's input holds a share for each rank.
func (c Case) splitsSource() bool {
	return c.is(backend.Scatter, backend.ScatterV, backend.ReduceScatter, backend.ReduceScatterV, backend.AllToAll,
		backend.AllToAllV, backend.Batch)
}

func (c Case) sends(rank int) bool {
	return rank == c.Root || !c.is(backend.Broadcast, backend.Scatter, backend.ScatterV)
}

func (c Case) receives(rank int) bool {
	return rank == c.Root || !c.is(backend.Reduce, backend.Gather, backend.GatherV)
}

// source returns a rank's whole input, and the part of it that is for another.
func (c Case) source(from, to, ranks int) (whole, part []byte) {
	start, total := 0, c.amount(from, to)
	if c.splitsSource() {
		total = 0
		for rank := range ranks {
			if rank == to {
				start = total
			}
			total += c.amount(from, rank)
		}
	}
	whole = c.input(from, ranks, total)
	return whole, whole[start*c.Type.Size():][:c.amount(from, to)*c.Type.Size()]
}

// expected returns what a rank must end with.
func (c Case) expected(rank, ranks int) []byte {
	var parts [][]byte
	for from := range ranks {
		if c.sends(from) && c.receives(rank) {
			_, part := c.source(from, rank, ranks)
			parts = append(parts, part)
		}
	}
	if c.Kind.Reduces() && parts != nil {
		return serial.Reduce(c.Type, c.Reduction, parts)
	}
	return slices.Concat(parts...)
}
