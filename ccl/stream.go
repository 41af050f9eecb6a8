package ccl

import (
	"context"
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// PolicyStream is the number to pass to [Comm.Stream] for operations that
	// name no stream: the stream policy places each, as it does blocking calls.
	PolicyStream = -1
	// MaxStream is the highest stream number.
	MaxStream = 1023
)

// Stream starts a communicator's operations on one of the rank's streams, and
// returns at once. Operations on one stream run in order, whatever their
// communicator; those on different streams may overlap.
//
// Each method takes the arguments of the [Comm] method of its name. The
// buffers are in use until the returned Work is done.
type Stream struct {
	comm *Comm
	key  streamKey
	err  error
}

// Stream returns the stream with that number. Stream 0 is the device's default stream.
func (c *Comm) Stream(number int) Stream {
	switch {
	case number == PolicyStream:
		return Stream{comm: c, key: streamKey{kind: byPolicy}}
	case number < 0 || number > MaxStream:
		return Stream{comm: c, err: invalidf("stream %d: use 0 to %d, or PolicyStream", number, MaxStream)}
	}
	return Stream{comm: c, key: streamKey{number: uint64(number)}}
}

// DeviceStream returns the program's own stream with that vendor handle. Each
// operation is in that stream when its method returns, so in rank placement it
// can be captured into a graph; its Work is then done at once.
func (c *Comm) DeviceStream(handle uintptr) Stream {
	s := Stream{comm: c, key: streamKey{kind: callers, number: uint64(handle)}}
	if e := c.world.chosen; e.Synchronous || !e.DeviceMemory {
		s.err = refusedf("backend %s has no device streams: use a numbered stream, or choose another with --backend",
			e.Name)
	}
	return s
}

// AllReduce starts [Comm.AllReduce].
func (s Stream) AllReduce(dst, src Buffer, op Reduction) *Work {
	return s.start(s.comm.collective(backend.AllReduce, &dst, &src, op, 0, nil, nil))
}

// Reduce starts [Comm.Reduce].
func (s Stream) Reduce(dst, src Buffer, op Reduction, root int) *Work {
	return s.start(s.comm.collective(backend.Reduce, &dst, &src, op, root, nil, nil))
}

// Broadcast starts [Comm.Broadcast].
func (s Stream) Broadcast(x Buffer, root int) *Work {
	return s.start(s.comm.collective(backend.Broadcast, &x, nil, 0, root, nil, nil))
}

// AllGather starts [Comm.AllGather].
func (s Stream) AllGather(dst, src Buffer) *Work {
	return s.start(s.comm.collective(backend.AllGather, &dst, &src, 0, 0, nil, nil))
}

// Gather starts [Comm.Gather].
func (s Stream) Gather(dst, src Buffer, root int) *Work {
	return s.start(s.comm.collective(backend.Gather, &dst, &src, 0, root, nil, nil))
}

// Scatter starts [Comm.Scatter].
func (s Stream) Scatter(dst, src Buffer, root int) *Work {
	return s.start(s.comm.collective(backend.Scatter, &dst, &src, 0, root, nil, nil))
}

// ReduceScatter starts [Comm.ReduceScatter].
func (s Stream) ReduceScatter(dst, src Buffer, op Reduction) *Work {
	return s.start(s.comm.collective(backend.ReduceScatter, &dst, &src, op, 0, nil, nil))
}

// AllToAll starts [Comm.AllToAll].
func (s Stream) AllToAll(dst, src Buffer) *Work {
	return s.start(s.comm.collective(backend.AllToAll, &dst, &src, 0, 0, nil, nil))
}

// AllGatherV starts [Comm.AllGatherV].
func (s Stream) AllGatherV(dst, src Buffer, counts []int) *Work {
	return s.start(s.comm.collective(backend.AllGatherV, &dst, &src, 0, 0, counts, nil))
}

// GatherV starts [Comm.GatherV].
func (s Stream) GatherV(dst, src Buffer, counts []int, root int) *Work {
	return s.start(s.comm.collective(backend.GatherV, &dst, &src, 0, root, counts, nil))
}

// ScatterV starts [Comm.ScatterV].
func (s Stream) ScatterV(dst, src Buffer, counts []int, root int) *Work {
	return s.start(s.comm.collective(backend.ScatterV, &dst, &src, 0, root, counts, nil))
}

// ReduceScatterV starts [Comm.ReduceScatterV].
func (s Stream) ReduceScatterV(dst, src Buffer, counts []int, op Reduction) *Work {
	return s.start(s.comm.collective(backend.ReduceScatterV, &dst, &src, op, 0, counts, nil))
}

// AllToAllV starts [Comm.AllToAllV].
func (s Stream) AllToAllV(dst, src Buffer, dstCounts, srcCounts []int) *Work {
	return s.start(s.comm.collective(backend.AllToAllV, &dst, &src, 0, 0, dstCounts, srcCounts))
}

// Barrier starts a [Comm.Barrier] that is done once every rank's stream has reached it.
func (s Stream) Barrier() *Work { return s.start(s.comm.barrier()) }

// Send starts [Comm.Send].
func (s Stream) Send(x Buffer, peer int) *Work { return s.Batch(SendTo(x, peer)) }

// Recv starts [Comm.Recv].
func (s Stream) Recv(x Buffer, peer int) *Work { return s.Batch(RecvFrom(x, peer)) }

// Batch starts [Comm.Batch].
func (s Stream) Batch(transfers ...Transfer) *Work { return s.start(s.comm.batch(transfers)) }

// Copy starts [Comm.Copy].
func (s Stream) Copy(dst, src Buffer) *Work { return s.start(s.comm.copying(&dst, &src)) }

// After makes the stream's later operations wait for works; the host does not
// wait. The result is done with the last of them. If one fails, it aborts the
// communicator. On the policy's stream it acts on stream 0, which that follows.
func (s Stream) After(works ...*Work) *Work {
	w := s.comm.world
	t := s.comm.newTask(0)
	t.name = "after"
	onDevice := s.key.kind == callers
	for _, earlier := range works {
		if earlier == nil || earlier.comm.world != w {
			t.err = invalidf("a work is nil, or from another Init")
			break
		}
		t.after = append(t.after, earlier)
		onDevice = onDevice || earlier.onDevice
	}
	if onDevice {
		t.engine = w.chosen
	}
	return s.compute().start(t)
}

// Func runs fn on the host, on another goroutine, in the stream's order. name
// labels it in traces. An error aborts the communicator. fn must not wait for
// later operations, nor make a blocking call.
func (s Stream) Func(name string, fn func() error) *Work {
	t := s.comm.newTask(0)
	t.name, t.steps = name, append(t.steps, step{host: fn})
	if fn == nil {
		t.err = invalidf("the function is nil")
	}
	return s.compute().start(t)
}

// Launch calls fn, in the stream's order, to enqueue the program's kernels on
// the vendor's stream handle. The result is done when they are. It needs rank
// placement. fn may run on another goroutine; otherwise it is like Func's.
func (s Stream) Launch(name string, fn func(stream uintptr) error) *Work {
	t := s.comm.newTask(0)
	t.name, t.engine, t.steps = name, s.comm.world.chosen, append(t.steps, step{launch: fn})
	switch t.err = t.engine.needsRank("launching on a stream"); {
	case t.err != nil:
	case t.engine.Synchronous:
		t.err = refusedf("backend %s has no device streams: use Func", t.engine.Name)
	case fn == nil:
		t.err = invalidf("the function is nil")
	}
	return s.compute().start(t)
}

// Handle returns the vendor's handle of the stream, once all that was started
// on it is in that stream or done. It needs rank placement.
func (s Stream) Handle(ctx context.Context) (uintptr, error) {
	var handle uintptr
	work := s.Launch("", func(stream uintptr) error { handle = stream; return nil })
	if !work.await(submitted, ctx.Done(), s.comm.failed) {
		return 0, work.Wait(ctx)
	}
	return handle, work.Err()
}

// Synchronize waits for all that was started on the stream, the program's own
// kernels included. It returns the stream's first error since the last call,
// other than those that Wait or Poll has returned.
func (s Stream) Synchronize(ctx context.Context) error {
	w := s.comm.world
	if s.err != nil {
		return w.describe("synchronize", s.err)
	}
	if !w.chosen.Synchronous {
		s.compute().mark()
	}
	w.mu.Lock()
	queues := []*stream{w.stream(s.compute().key)}
	if s.key.kind == byPolicy {
		queues = slices.Concat(queues, w.policyStreams)
	}
	var tails []*Work
	for _, queue := range queues {
		if queue.tail != nil {
			tails = append(tails, queue.tail)
		}
	}
	w.mu.Unlock()
	for _, tail := range tails {
		if !tail.await(done, ctx.Done(), s.comm.failed) {
			err := errors.Join(context.Cause(ctx), s.comm.Err())
			w.blame(err)
			return w.describe("synchronize", err)
		}
	}
	var errs []error
	for _, queue := range queues {
		errs = append(errs, queue.takeFailure())
	}
	return errors.Join(errs...)
}

// compute returns stream 0 in place of the policy's.
func (s Stream) compute() Stream {
	if s.key.kind == byPolicy {
		s.key = streamKey{}
	}
	return s
}

// mark returns a work that is done when the device's stream has reached its present end.
func (s Stream) mark() *Work {
	t := s.comm.newTask(0)
	t.name, t.engine = "synchronize", s.comm.world.chosen
	return s.start(t)
}
