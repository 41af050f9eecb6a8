package stack

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Group is the stacks that stand in one place.
type Group struct {
	Ranks      []int  `json:"ranks"`
	Count      int    `json:"count"` // of stacks, since a rank may have several threads or children here
	Odd        bool   `json:"odd,omitempty"`
	Place      *Frame `json:"place,omitempty"`
	Collective string `json:"collective,omitempty"`
	Stack      Stack  `json:"stack"` // that of the first rank; the others may differ within the innermost call
}

// Merge groups stacks. Main stacks come first, and among them the odd ones, then the groups from the smallest to
// the largest.
//
// Ranks are odd if they are not waiting in a collective while others are. Where that tells none apart, they are odd
// if more than half of all ranks stand in one other place.
func Merge(stacks []Stack) []Group {
	var groups []Group
	for _, stack := range stacks {
		groups = append(groups, Group{Ranks: []int{stack.Rank}, Count: 1, Stack: stack})
	}
	return Join(groups, nil)
}

// Join is [Merge] for the groups of several nodes. If the caller knows that ranks are absent, those are the odd ones.
func Join(parts []Group, absent []int) []Group {
	parts = slices.Clone(parts)
	slices.SortStableFunc(parts, func(a, b Group) int { return a.Stack.Rank - b.Stack.Rank })
	var groups []Group
	indices := map[string]int{}
	for _, part := range parts {
		key := part.Stack.key()
		if _, known := indices[key]; !known {
			indices[key] = len(groups)
			groups = append(groups, Group{Collective: part.Stack.Collective(), Stack: part.Stack})
		}
		group := &groups[indices[key]]
		group.Count += part.Count
		group.Ranks = append(group.Ranks, part.Ranks...)
	}
	for i := range groups {
		g := &groups[i]
		slices.Sort(g.Ranks)
		g.Ranks = slices.Compact(g.Ranks)
		g.Odd = g.Stack.Role == Main && slices.ContainsFunc(absent, g.Has)
		if place, found := g.Stack.Place(); found {
			g.Place = &place
		}
	}
	if len(absent) == 0 {
		markOdd(groups)
	}
	order := func(g Group) int {
		return slices.Index([]bool{g.Odd, g.Stack.Role == Main, g.Stack.Role == Child, true}, true)
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Or(order(a)-order(b), a.Count-b.Count) })
	return groups
}

// Has reports whether a rank has a stack in the group.
func (g Group) Has(rank int) bool {
	_, found := slices.BinarySearch(g.Ranks, rank)
	return found
}

// Known reports whether the group is of main stacks that could be read. Other ranks may be anywhere.
func (g Group) Known() bool {
	return g.Stack.Role == Main && (len(g.Stack.Frames) > 0 || g.Stack.held())
}

// Waits reports whether the group stands in a collective, and would go on if its peers came.
func (g Group) Waits() bool { return g.Collective != "" && !g.Stack.held() }

// held reports whether the thread cannot go on, whatever its peers do.
func (s Stack) held() bool { return s.State != Running && s.State != Sleeping }

// key is equal for stacks in the same place. It leaves out the frames within a collective, and the compiled frames
// within the place, since ranks that wait by polling are found at a different one each time.
func (s Stack) key() string {
	call, name := s.collective()
	place := s.place()
	var key strings.Builder
	fmt.Fprintln(&key, s.Role, name, s.Problem)
	if s.held() {
		fmt.Fprintln(&key, s.State)
	}
	for i, f := range s.Frames {
		if i <= call || i < place && f.Language != Python {
			continue
		}
		fmt.Fprintln(&key, f.Function, f.File, f.Line)
		if f.Line == 0 && i > 0 && place >= 0 && isInProgram(f) { // without lines, this tells two calls apart
			fmt.Fprintln(&key, f.Address)
		}
	}
	return key.String()
}

func markOdd(groups []Group) {
	var all, waiting, largest int
	for _, g := range groups {
		if g.Known() {
			all += g.Count
			largest = max(largest, g.Count)
			if g.Waits() {
				waiting += g.Count
			}
		}
	}
	for i, g := range groups {
		if waiting > 0 && waiting < all {
			groups[i].Odd = g.Known() && !g.Waits()
		} else {
			groups[i].Odd = g.Known() && 2*largest > all && g.Count < largest
		}
	}
}
