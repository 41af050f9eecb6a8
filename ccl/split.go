package ccl

import (
	"cmp"
	"context"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// NoColor is the color of a rank that joins no communicator in a Split.
const NoColor = -1

// Split divides the ranks into a new communicator for each color. Ranks are
// numbered by key, then by their number in c. Every rank of c calls it; those
// that pass [NoColor] get nil. The caller closes the result.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	w := c.world
	if color < NoColor {
		return nil, w.describe("split", invalidf("color %d: use 0 or more, or NoColor", color))
	}
	if err := c.acquire(); err != nil {
		return nil, w.describe("split", err)
	}
	defer c.release()

	// The first member's world rank and count of splits make a unique ID.
	const fields = 3
	all := make([]int, fields*c.Size())
	if err := c.AllGather(ctx, Slice(all), Slice([]int{color, key, int(w.splits.Add(1))})); err != nil {
		return nil, err
	}
	var ranks []int
	for rank := range c.Size() {
		if all[fields*rank] == color && color != NoColor {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[fields*a+1], all[fields*b+1]) })
	group := backend.Group{Rank: slices.Index(ranks, c.Rank())}
	for _, rank := range ranks {
		group.Members = append(group.Members, c.group.Members[rank])
	}
	shared, err := c.agreeOnChannel(ctx, ranks, group.Members)
	if err != nil || color == NoColor {
		return nil, err
	}
	group.ID = uint64(group.Members[0]+1)<<32 | uint64(all[fields*ranks[0]+2])
	child, err := w.newComm(ctx, group, shared)
	return child, w.describe("split", err)
}

// agreeOnChannel returns a vendor's channel that all the given ranks still
// hold, or nil. Close is not collective, so one rank cannot know alone.
func (c *Comm) agreeOnChannel(ctx context.Context, ranks, members []int) (*channel, error) {
	w := c.world
	if !w.chosen.Ordered {
		return nil, nil
	}
	mine, all := []uint64{0}, make([]uint64, c.Size())
	shared := w.share(members)
	if shared != nil {
		mine[0] = shared.group.ID
	}
	err := c.AllGather(ctx, Slice(all), Slice(mine))
	if err == nil && !slices.ContainsFunc(ranks, func(rank int) bool { return all[rank] != mine[0] }) {
		return shared, nil
	}
	return nil, cmp.Or(err, w.describe("split", w.leave(shared)))
}
