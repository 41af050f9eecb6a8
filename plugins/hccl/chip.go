//go:build cgo

package hccl

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// generation is a family of chips on which HCCL does the same.
type generation int32

const (
	ascend950 generation = iota // the widest, assumed until a device is open
	atlasA2                     // and A3
	ascend910
	ascend310
	// unknownChip is taken to do what all training chips do.
	unknownChip
)

var (
	// The A2 chips are 910B1 to 910B4, and the A3 chips 910_93xx. A plain 910B is of the first generation.
	atlasA2Name   = regexp.MustCompile(`^Ascend910(B\d|_93)`)
	ascend910Name = regexp.MustCompile(`^Ascend910(Pro|Premium)?[AB]?$`)
)

func generationOf(soc string) generation {
	switch {
	case strings.HasPrefix(soc, "Ascend950"):
		return ascend950
	case atlasA2Name.MatchString(soc):
		return atlasA2
	case ascend910Name.MatchString(soc):
		return ascend910
	case strings.HasPrefix(soc, "Ascend310"):
		return ascend310
	}
	return unknownChip
}

// checkGroup says why HCCL cannot serve a communicator, given each member's node. Every member gets the same answer.
func checkGroup(soc string, nodes []int) error {
	perNode := map[int]int{}
	for _, node := range nodes {
		perNode[node]++
	}
	counts := slices.Compact(slices.Sorted(maps.Values(perNode)))
	regular := len(counts) == 0 || len(counts) == 1 && slices.Contains([]int{1, 2, 4, 8}, counts[0])
	switch chip := generationOf(soc); {
	case chip == ascend310:
		return fmt.Errorf("HCCL has no send, receive or broadcast on %s, and gorun builds on those: use --backend shm",
			soc)
	case chip == ascend910 && !regular:
		return fmt.Errorf("on %s, HCCL needs 1, 2, 4 or 8 ranks of a communicator on each node, the same on all, "+
			"and this one has %v: change the ranks, or use --backend shm", soc, counts)
	}
	return nil
}

// capabilities leaves to gorun's fallbacks what HCCL lacks: gather, the uneven
// kinds, which only some chips have, averages, and reductions of other types.
func (g generation) capabilities() []backend.Capability {
	all := []backend.Reduction{backend.Sum, backend.Prod, backend.Min, backend.Max}
	types := []backend.Type{backend.Int8, backend.Int32, backend.Int64, backend.Float16, backend.Float32}
	if g == ascend950 {
		types = append(types, backend.Uint64, backend.Float64)
	}
	var list []backend.Capability
	for _, kind := range []backend.Kind{backend.AllReduce, backend.Reduce, backend.ReduceScatter} {
		list = append(list, backend.Capability{Kind: kind, Types: types, Reductions: all})
		if g == atlasA2 || g == ascend950 {
			list = append(list, backend.Capability{
				Kind: kind, Types: []backend.Type{backend.BFloat16},
				Reductions: []backend.Reduction{backend.Sum, backend.Min, backend.Max},
			})
		}
	}
	for _, kind := range []backend.Kind{backend.Broadcast, backend.AllGather, backend.Scatter,
		backend.AllToAll, backend.Barrier, backend.Batch} {
		list = append(list, backend.Capability{Kind: kind})
	}
	return list
}
