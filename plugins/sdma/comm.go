package sdma

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// comm is a communicator.
type comm struct {
	s     *session
	group backend.Group
	route route
	// oneDevice says that all members share a device.
	oneDevice bool
	// team carries the collectives. Sends and receives have a team of two for each peer and direction.
	team  *team
	pairs map[direction]*team
	// captured is the scratch memory of graphs, which may be replayed until the communicator is left.
	captured scratchSet
}

type direction struct {
	peer int
	send bool
}

// introduction is what a member tells the others on joining.
type introduction struct {
	Layout string
	discover.Identity
	Settings settings
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	group.Members = slices.Clone(group.Members)
	c := &comm{s: s, group: group, pairs: map[direction]*team{}, captured: scratchSet{}}
	if err := c.join(ctx); err != nil {
		if cause := s.Err(); cause != nil {
			return 0, cause
		}
		return 0, fmt.Errorf("sdma: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined++
	s.comms[s.joined] = c
	return s.joined, nil
}

func (c *comm) join(ctx context.Context) (err error) {
	if err := c.s.prepare(ctx); err != nil {
		return err
	}
	if c.route, err = c.agree(ctx); err != nil {
		return err
	}
	c.team, err = newTeam(ctx, c, fmt.Sprint(c.group.ID), c.group.Members, c.group.Rank, len(c.group.Members))
	return err
}

// mostCUDAPeers is how many other GPUs' memory a GPU without NVSwitch can map. CUDA reports peer access to more.
const mostCUDAPeers = 8

// agree checks that the members have the same settings, and chooses their route.
func (c *comm) agree(ctx context.Context) (route, error) {
	s, members := c.s, c.group.Members
	identity, err := s.Device.Identity()
	if err != nil {
		return "", err
	}
	all, err := tellAll(ctx, c, "hello", introduction{layout, identity, s.settings})
	if err != nil {
		return "", err
	}
	for i, other := range all {
		if other.Layout != all[0].Layout {
			return "", fmt.Errorf("ranks %d and %d run different versions of sdma: "+
				"build the job's programs with one version of gorun", members[0], members[i])
		}
		if other.Settings != all[0].Settings {
			return "", fmt.Errorf("rank %d has %v, but rank %d has %v: give all ranks the same options",
				members[0], all[0].Settings, members[i], other.Settings)
		}
	}
	used := map[discover.Identity]bool{}
	for _, other := range all {
		used[other.Identity] = true
	}
	c.oneDevice = len(used) == 1
	tooManyPeers := s.Device.Runtime.Platform == cudahip.CUDA && len(used)-1 > mostCUDAPeers
	if s.settings.Route == routeStaged || s.settings.Route == routeAuto && tooManyPeers {
		return routeStaged, nil
	}
	// Ranks may see different devices, so each answers for itself.
	outOfReach := func(other introduction) bool { return !s.Device.Reaches(other.Identity) }
	unreachable, err := tellAll(ctx, c, "reach", slices.IndexFunc(all, outOfReach))
	if err != nil {
		return "", err
	}
	from := slices.IndexFunc(unreachable, func(to int) bool { return to >= 0 })
	if from < 0 {
		return routePeer, nil
	}
	if to := unreachable[from]; s.settings.Route == routePeer {
		return "", fmt.Errorf("route=peer: the device of rank %d (%s) has no peer access to that of rank %d (%s), "+
			"or cannot see it: use route=staged",
			members[from], all[from].BusID, members[to], all[to].BusID)
	}
	return routeStaged, nil
}

// tellAll returns every member's value.
func tellAll[T any](ctx context.Context, c *comm, topic string, value T) ([]T, error) {
	if len(c.group.Members) == 1 {
		return []T{value}, nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	replies, err := c.s.config.Host.Exchange(ctx, fmt.Sprintf("%s/%d/%s", name, c.group.ID, topic),
		c.group.Members, data)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(replies))
	for i, reply := range replies {
		if err := json.Unmarshal(reply, &values[i]); err != nil {
			return nil, fmt.Errorf("read the %s of rank %d: %w", topic, c.group.Members[i], err)
		}
	}
	return values, nil
}

// pair returns the team of a direction, in which member 0 sends to member 1.
func (c *comm) pair(d direction) (*team, error) {
	if t := c.pairs[d]; t != nil {
		return t, nil
	}
	from, to, rank := c.group.Rank, d.peer, 0
	if !d.send {
		from, to, rank = to, from, 1
	}
	members := []int{c.group.Members[from], c.group.Members[to]}
	t, err := newTeam(c.s.ctx, c, fmt.Sprintf("%d/%d-%d", c.group.ID, from, to), members, rank, 1)
	if err == nil {
		c.pairs[d] = t
	}
	return t, err
}

func (s *session) Leave(id backend.Comm) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.comms[id] == nil {
		return fmt.Errorf("sdma: there is no communicator %d", id)
	}
	s.leave(id)
	return s.tidy()
}

func (s *session) leave(id backend.Comm) {
	c := s.comms[id]
	delete(s.comms, id)
	s.retire(c.team.close)
	for _, t := range c.pairs {
		s.retire(t.close)
	}
	for _, b := range c.captured {
		s.retireBlocks(b...)
	}
}

// retireBlocks frees blocks that pending work may still use.
func (s *session) retireBlocks(blocks ...*block) {
	for _, b := range blocks {
		s.retire(func() error { s.memory.free(b); return nil })
	}
}
