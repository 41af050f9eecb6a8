package ccl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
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
	group.ID = groupID(group.Members[0], uint32(all[fields*ranks[0]+2]))
	child, err := w.newComm(ctx, group, shared)
	return child, w.describe("split", err)
}

// groupID makes a unique ID from the first member's world rank and its count of splits.
func groupID(first int, splits uint32) uint64 { return uint64(first+1)<<32 | uint64(splits) }

// Subgroup returns a new communicator of the given ranks of c, in that order.
// Unlike Split, only those ranks call it, all with the same list.
func (c *Comm) Subgroup(ctx context.Context, ranks []int) (*Comm, error) {
	child, err := c.subgroup(ctx, ranks)
	return child, c.world.describe("subgroup", err)
}

func (c *Comm) subgroup(ctx context.Context, ranks []int) (*Comm, error) {
	w, group := c.world, backend.Group{Rank: slices.Index(ranks, c.Rank())}
	distinct := slices.Compact(slices.Sorted(slices.Values(ranks)))
	if group.Rank < 0 || len(distinct) != len(ranks) || distinct[0] < 0 || distinct[len(ranks)-1] >= c.Size() {
		return nil, invalidf("ranks %v: list ranks below %d, each once, and among them the caller's, %d", ranks,
			c.Size(), c.Rank())
	}
	if err := c.acquire(); err != nil {
		return nil, err
	}
	defer c.release()
	for _, rank := range ranks {
		group.Members = append(group.Members, c.group.Members[rank])
	}
	digest := sha256.Sum256(fmt.Append(nil, ranks))
	w.mu.Lock()
	c.subgroups[digest]++
	key := fmt.Sprintf("ccl/subgroup/%d/%x/%d", c.group.ID, digest, c.subgroups[digest])
	w.mu.Unlock()

	// Each member offers its count of splits, then the ID of the vendor's channel that it still holds.
	shared, sharedID := w.share(group.Members), uint64(0)
	if shared != nil {
		sharedID = shared.group.ID
	}
	mine := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(nil, w.splits.Add(1)), sharedID)
	ctx, stop := c.untilFailed(ctx)
	defer stop()
	all, err := w.member.Exchange(ctx, key, group.Members, mine)
	holdsAnother := func(theirs []byte) bool { return !bytes.Equal(theirs[4:12], mine[4:]) }
	if err != nil || slices.ContainsFunc(all, holdsAnother) {
		if err = errors.Join(err, w.leave(shared)); err != nil {
			return nil, c.fail("subgroup", err)
		}
		shared = nil
	}
	group.ID = groupID(group.Members[0], binary.LittleEndian.Uint32(all[0]))
	return w.newComm(ctx, group, shared)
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
