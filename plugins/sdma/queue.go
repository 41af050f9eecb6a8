package sdma

import (
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// queue enqueues on one stream. The queues of an operation share its first error, and do nothing after it.
type queue struct {
	device *cudahip.Device
	stream cudahip.Stream
	err    *error
}

func (q *queue) do(call func() error) {
	if *q.err == nil {
		*q.err = call()
	}
}

// copyStaged copies between the device and pinned host memory.
func (q *queue) copyStaged(dst, src uint64, size int) {
	q.do(func() error { return q.device.Copy(q.stream, dst, src, size) })
}

// copyOnDevices does nothing for a range that is in place.
func (q *queue) copyOnDevices(dst, src uint64, size int) {
	if dst != src && size > 0 {
		q.do(func() error { return q.device.CopyByEngine(q.stream, dst, src, size) })
	}
}

func (q *queue) store(word uint64, value uint32) {
	q.do(func() error { return q.device.WriteValue(q.stream, word, value) })
}

func (q *queue) waitBit(word uint64, bit uint32) {
	q.do(func() error { return q.device.WaitValue(q.stream, word, cudahip.AnyBit, bit) })
}

func (q *queue) record(event cudahip.Event) {
	q.do(func() error { return q.device.Record(q.stream, event) })
}

func (q *queue) waitEvent(event cudahip.Event) {
	q.do(func() error { return q.device.WaitEvent(q.stream, event) })
}

// helper is a stream that works for one other stream only, between a fork and a
// join. So it never holds up a third, and follows its stream into a graph capture.
type helper struct {
	stream cudahip.Stream
	event  cudahip.Event
}

// branch is a helper within one operation.
type branch struct {
	queue
	trunk *queue
	event cudahip.Event
}

// branch returns trunk's i-th helper. A failure becomes trunk's error.
func (s *session) branch(trunk *queue, i int) *branch {
	var h helper
	trunk.do(func() (err error) {
		for len(s.helpers[trunk.stream]) <= i {
			if h.stream, err = s.NewStream(backend.StreamConfig{HighPriority: true}); err != nil {
				return err
			}
			if h.event, err = s.NewEvent(); err != nil {
				return err
			}
			s.helpers[trunk.stream] = append(s.helpers[trunk.stream], h)
		}
		h = s.helpers[trunk.stream][i]
		return nil
	})
	return &branch{queue{trunk.device, h.stream, trunk.err}, trunk, h.event}
}

func (b *branch) fork() {
	b.trunk.record(b.event)
	b.waitEvent(b.event)
}

func (b *branch) join() {
	b.record(b.event)
	b.trunk.waitEvent(b.event)
}
