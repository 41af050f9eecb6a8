package service

import (
	"os"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/ipc"
)

// segment is memory that a world's members ask for by name. It is a file, or
// else System V memory, which lasts while the agent has it mapped.
type segment struct {
	file        *os.File
	name        ipc.SystemV
	memory      []byte
	size, holds int
}

func (w *nodeWorld) newSegment(request agentapi.Segment) (s *segment, err error) {
	s = &segment{size: request.Size}
	if w.systemV {
		s.name, s.memory, err = ipc.NewSystemV(request.Size)
	} else {
		s.file, err = ipc.NewSegment(request.Name, request.Size)
	}
	return s, err
}

func (c *client) hold(id uint32, request agentapi.Segment) (err error) {
	s := c.world.segments[request.Name]
	switch {
	case request.Size <= 0:
		return refusal("segment %q: the size must be positive, not %d", request.Name, request.Size)
	case s == nil:
		if s, err = c.world.newSegment(request); err != nil {
			return err
		}
		c.world.segments[request.Name] = s
	case s.size != request.Size:
		return refusal("segment %q has %d bytes, and rank %d asks for %d", request.Name, s.size, c.rank, request.Size)
	}
	s.holds++
	c.holds[request.Name]++
	if s.file == nil {
		c.reply(id, s.name)
		return nil
	}
	files, err := duplicate(s.file)
	if err != nil {
		c.letGo(request.Name)
		return err
	}
	c.reply(id, nil, files...)
	return nil
}

func (c *client) letGo(name string) {
	if c.holds[name] == 0 {
		return
	}
	if c.holds[name]--; c.holds[name] == 0 {
		delete(c.holds, name)
	}
	c.world.release(name, 1)
}

func (w *nodeWorld) release(name string, holds int) {
	s := w.segments[name]
	if s.holds -= holds; s.holds > 0 {
		return
	}
	delete(w.segments, name)
	if s.file == nil {
		_ = ipc.Unmap(s.memory) // fails only for memory that is not mapped
	} else {
		_ = s.file.Close() // never written through
	}
}
