package nodeserver

import (
	"fmt"
	"os"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
)

// segments is the memory that a world's members ask for by name.
type segments map[segmentKey]*segment

type segmentKey struct {
	world *world
	name  string
}

// segment is a file, or else System V memory, which lasts while the agent has it mapped.
type segment struct {
	file   *os.File
	name   ipc.SystemV
	memory []byte
	size   int
	holds  map[*client]int
}

func (all segments) connected(c *client) {
	c.handleMember(
		agentapi.TypeSegment.Handle(func(s agentapi.Segment, f wire.Frame) error { return all.hold(c, f.ID, s) }),
		agentapi.TypeRelease.To(func(s agentapi.Segment) { all.release(c, segmentKey{c.world, s.Name}, 1) }),
	)
	c.atClose(func() {
		for key, s := range all {
			all.release(c, key, s.holds[c])
		}
	})
}

func (all segments) hold(c *client, id uint32, request agentapi.Segment) (err error) {
	key := segmentKey{c.world, request.Name}
	s := all[key]
	switch {
	case request.Size <= 0:
		return fmt.Errorf("segment %q: the size must be positive, not %d", key.name, request.Size)
	case s == nil:
		s = &segment{size: request.Size, holds: map[*client]int{}}
		if c.world.systemV {
			s.name, s.memory, err = ipc.NewSystemV(request.Size)
		} else {
			s.file, err = ipc.NewSegment(request.Name, request.Size)
		}
		if err != nil {
			return err
		}
		all[key] = s
	case s.size != request.Size:
		return fmt.Errorf("segment %q has %d bytes, and rank %d asks for %d",
			key.name, s.size, c.rank.Number, request.Size)
	}
	s.holds[c]++
	if s.file == nil {
		c.Reply(id, s.name)
		return nil
	}
	files, err := duplicate(s.file)
	if err != nil {
		all.release(c, key, 1)
		return err
	}
	c.Reply(id, nil, files...)
	return nil
}

// release gives up some of a client's holds, and frees the segment with the last of all.
func (all segments) release(c *client, key segmentKey, holds int) {
	s := all[key]
	if s == nil {
		return
	}
	s.holds[c] -= holds
	if s.holds[c] <= 0 {
		delete(s.holds, c)
	}
	if len(s.holds) > 0 {
		return
	}
	delete(all, key)
	if s.file == nil {
		_ = ipc.Unmap(s.memory) // fails only for memory that is not mapped
	} else {
		_ = s.file.Close() // never written through
	}
}
