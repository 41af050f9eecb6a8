package ccl

import (
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// task is one call of the program, checked and turned into steps. Tasks are
// pooled, and keep their slices' room, so that a blocking call does not allocate.
type task struct {
	comm *Comm
	name string
	// err says why the task cannot start.
	err error
	// op is the call as the program made it.
	op backend.Op
	// engine is nil if every step is the host's.
	engine *engine

	usesHost, usesDevice, usesCallersMemory bool
	// copiesSource says that Dst is Src in a kind that backends take only out of place.
	copiesSource bool
	// followsDefault says that the task waits for kernels that the program may have launched on the default stream.
	followsDefault bool
	// inherited is how many of after, from the first, pass their failure on to the task.
	inherited int
	// holdsBlocks says that the task counts among its blocks' holds.
	holdsBlocks bool

	reused
}

// reused holds a task's slices.
type reused struct {
	steps     []step
	after     []*Work
	blocks    []*block
	scratch   []backend.Buffer
	transfers []backend.Transfer
	counts    []int
	ranges    []extent
	records   []oplog.Record
	tickets   []uint64
	audited   []auditedCall
}

// step is one of: an op for the backend, a function on the host once all
// earlier steps are done, or a function that enqueues on the device's stream.
type step struct {
	op *backend.Op
	// channel is nil for an op that does not communicate.
	channel *channel
	host    func() error
	launch  func(stream uintptr) error
}

var taskPool = sync.Pool{New: func() any { return new(task) }}

func (c *Comm) newTask(kind backend.Kind) *task {
	t := taskPool.Get().(*task)
	t.comm, t.op.Kind = c, kind
	if kind != 0 {
		t.name = kind.String()
	}
	return t
}

func (t *task) communicates() bool {
	return t.op.Kind >= backend.AllReduce && t.op.Kind <= backend.Batch
}

// onDevice says that the task's steps go to a stream of the backend, and do not block.
func (t *task) onDevice() bool { return t.engine != nil && !t.engine.Synchronous }

func (t *task) hasHostStep() bool {
	return slices.ContainsFunc(t.steps, func(s step) bool { return s.host != nil })
}

// admit gives the task its place in the order of issue. The caller holds world.mu.
func (t *task) admit() error {
	if err := t.comm.acquireLocked(); err != nil {
		return err
	}
	if !t.onDevice() {
		for _, s := range t.steps {
			if s.channel != nil {
				s.channel.number(s.op)
			}
		}
	}
	return nil
}

// perform runs the steps of a task that is not on a device.
func (t *task) perform(cancel <-chan struct{}) error {
	err := t.comm.Err()
	for i := 0; i < len(t.steps) && err == nil; i++ {
		if s := &t.steps[i]; s.op == nil {
			err = s.host()
		} else {
			s.op.Cancel = cancel
			err = t.engine.session.Submit(s.op)
		}
	}
	return err
}

// borrow returns scratch memory that lasts until the task has finished.
func (t *task) borrow(size int, device bool) (backend.Buffer, error) {
	if size == 0 {
		return t.comm.world.allocate(0, device)
	}
	// Hold the world, which Close must not free meanwhile.
	if err := t.comm.acquire(); err != nil {
		return backend.Buffer{}, err
	}
	defer t.comm.release()
	memory, err := t.comm.world.scratch.take(size, device)
	if err != nil {
		return memory, err
	}
	t.scratch = append(t.scratch, memory)
	return memory.Slice(0, size), nil
}

// finish releases what an admitted task holds. Unless quiet, something may
// still touch its memory: a peer after an abort, or a captured graph.
func (t *task) finish(quiet bool) {
	c := t.comm
	for _, ticket := range t.tickets {
		c.world.member.Board.End(ticket)
	}
	for _, b := range t.blocks {
		if !quiet && c.Err() != nil {
			b.taint()
		}
		if t.holdsBlocks {
			_ = b.drop() // Free has returned, and a broken device shows in the next operation
		}
	}
	if !quiet {
		for _, memory := range t.scratch {
			c.world.scratch.retire(memory)
		}
		t.scratch = t.scratch[:0]
	}
	t.discard()
	c.release()
}

// discard returns the task to the pool.
func (t *task) discard() {
	for _, memory := range t.scratch {
		t.comm.world.scratch.give(memory)
	}
	kept := reused{
		steps: emptied(t.steps), after: emptied(t.after), blocks: emptied(t.blocks), scratch: emptied(t.scratch),
		transfers: emptied(t.transfers), counts: t.counts[:0], ranges: t.ranges[:0], records: t.records[:0],
		tickets: t.tickets[:0], audited: t.audited[:0],
	}
	*t = task{}
	t.reused = kept
	taskPool.Put(t)
}

// emptied drops a slice's references and keeps its room.
func emptied[T any](items []T) []T {
	if len(items) > 0 {
		clear(items)
	}
	return items[:0]
}
