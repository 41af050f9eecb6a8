package schedule

import (
	"fmt"
	"slices"
)

// space tells apart the memories whose addresses cannot be compared.
func (v Value) space() int {
	if v.temp == 0 && v.buffer.OnDevice() {
		return -1
	}
	return v.temp
}

// memory follows who last used each piece of one space. The pieces lie between cuts.
type memory struct {
	cuts   []uint64
	pieces []piece
}

type piece struct {
	written bool
	writer  int
	readers []int
}

func (m *memory) of(v Value) []piece {
	lo, _ := slices.BinarySearch(m.cuts, v.lo)
	hi, _ := slices.BinarySearch(m.cuts, v.hi)
	return m.pieces[lo:hi]
}

func (g *graph) memories() map[int]*memory {
	spaces := map[int]*memory{}
	for i := range g.nodes {
		for _, v := range slices.Concat(g.nodes[i].reads, g.nodes[i].writes) {
			if spaces[v.space()] == nil {
				spaces[v.space()] = &memory{}
			}
			spaces[v.space()].cuts = append(spaces[v.space()].cuts, v.lo, v.hi)
		}
	}
	for _, m := range spaces {
		m.cuts = sortedSet(m.cuts)
		m.pieces = make([]piece, len(m.cuts))
	}
	return spaces
}

// dependencies returns the nodes that each must wait for: the last to write
// what it uses, those that read what it overwrites, and those given by Order.
func (g *graph) dependencies() ([][]int, error) {
	spaces, after := g.memories(), make([][]int, len(g.nodes))
	for i := range g.nodes {
		n := &g.nodes[i]
		for _, v := range n.reads {
			pieces := spaces[v.space()].of(v)
			if v.temp > 0 && len(pieces) > 0 && !slices.ContainsFunc(pieces, func(p piece) bool { return p.written }) {
				return nil, fmt.Errorf("%s reads a temporary that no earlier node has written", label(i, n.name))
			}
			for j := range pieces {
				if pieces[j].written {
					after[i] = append(after[i], pieces[j].writer)
				}
				pieces[j].readers = append(pieces[j].readers, i)
			}
		}
		for _, v := range n.writes {
			pieces := spaces[v.space()].of(v)
			for j, p := range pieces {
				after[i] = append(after[i], p.readers...)
				if p.written {
					after[i] = append(after[i], p.writer)
				}
				pieces[j] = piece{written: true, writer: i, readers: p.readers[:0]}
			}
		}
		after[i] = slices.DeleteFunc(after[i], func(earlier int) bool { return earlier == i })
	}
	for _, pair := range g.orders {
		after[pair[1]] = append(after[pair[1]], pair[0])
	}
	for i := range after {
		after[i] = sortedSet(after[i])
	}
	return after, nil
}

func sortedSet[T int | uint64](items []T) []T {
	slices.Sort(items)
	return slices.Compact(items)
}
