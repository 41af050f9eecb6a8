package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
)

// streams holds stream 1 of rank 0 in a receive, with a collective behind it.
// Other streams of the same communicator must go on, in different patterns on different ranks.
func streams(r *rank) {
	const size, rounds = 300 << 10, 24
	message, early := r.alloc(size, 0), r.alloc(size, 0)
	r.upload(message, noise(size, 0, r.Rank()))
	r.upload(early, noise(size, 1, r.Rank()))
	var waiting []*ccl.Work
	if r.Rank() == 0 {
		waiting = append(waiting, r.Stream(1).Recv(message, 1))
	}
	waiting = append(waiting, r.Stream(1).AllReduce(early, early, ccl.Sum))

	buffers, works := make([]ccl.Buffer, rounds), make([]*ccl.Work, rounds)
	for i := range buffers {
		buffers[i] = must(r.Alloc(r.ctx, ccl.Uint8, size))
		r.upload(buffers[i], noise(size, 2+i, r.Rank()))
	}
	for i, x := range buffers {
		works[i] = r.Stream(2+i/(1+r.Rank())%2).AllReduce(x, x, ccl.Sum)
	}
	for i, x := range buffers {
		check(works[i].Wait(r.ctx))
		r.expect("allreduce beside a receive", x, combined(ccl.Uint8, ccl.Sum, r.everyNoise(size, 2+i)))
		check(x.Free())
	}
	for _, work := range waiting {
		if must(work.Poll()) {
			check(errors.New("an operation finished before the send that it needs"))
		}
	}
	check(r.meet())

	if r.Rank() == 1 {
		waiting = append(waiting, r.Stream(2).Send(message, 0))
	}
	for _, work := range waiting {
		check(work.Wait(r.ctx))
	}
	if r.Rank() == 0 {
		r.expect("receive", message, noise(size, 0, 1))
	}
	r.expect("allreduce behind a receive", early, combined(ccl.Uint8, ccl.Sum, r.everyNoise(size, 1)))
}

// crowd has every rank start several receives, each on a stream of its own, before any of the sends.
func crowd(r *rank) {
	const size, messages = 300 << 10, 12
	in, out := r.alloc(messages*size, 0), r.alloc(messages*size, 0)
	r.upload(out, noise(out.Len(), 0, r.Rank()))
	var works []*ccl.Work
	for i := range messages {
		works = append(works, r.Stream(10+i).Recv(in.Range(i*size, (i+1)*size), r.previous))
	}
	check(r.meet())
	for i := range messages {
		works = append(works, r.Stream(10+messages+i).Send(out.Range(i*size, (i+1)*size), r.next))
	}
	for _, work := range works {
		check(work.Wait(r.ctx))
	}
	r.expect("receives", in, noise(in.Len(), 0, r.previous))
}

// replayed is a captured allgather, reduce-scatter, allreduce and ring exchange.
type replayed struct {
	size                                int
	stream                              cudahip.Stream
	graph                               cudahip.Graph
	src, gathered, reduced, sum, passed ccl.Buffer
}

func (r *rank) capture(size int, alloc func(size, offset int) ccl.Buffer) *replayed {
	whole := size * r.Size()
	g := &replayed{
		size: size, stream: must(r.device.NewStream(false)),
		src: alloc(whole, 0), gathered: alloc(whole, 0), reduced: alloc(size, 0), sum: alloc(whole, 0),
		passed: alloc(whole, 0),
	}
	s := r.DeviceStream(uintptr(g.stream))
	g.graph = must(r.device.Capture(g.stream, func() error {
		return errors.Join(
			s.AllGather(g.gathered, g.src.Range(0, size)).Err(),
			s.ReduceScatter(g.reduced, g.src, ccl.Max).Err(),
			s.AllReduce(g.sum.As(ccl.Float32), g.src.As(ccl.Float32), ccl.Sum).Err(),
			s.Batch(ccl.RecvFrom(g.passed, r.previous), ccl.SendTo(g.src, r.next)).Err())
	}))
	return g
}

// graph replays two graphs with new data, beside each other and beside an operation that is in neither.
func graph(r *rank) {
	graphs := []*replayed{r.capture(4000, r.alloc), r.capture(1<<20+4000, r.allocOwn)}
	const size = 500 << 10
	x := r.alloc(size, 0)
	for round := range 4 {
		for i, g := range graphs {
			r.upload(g.src, noise(g.src.Len(), 2*round+i, r.Rank()))
		}
		r.upload(x, noise(size, round, r.Rank()))
		for _, g := range graphs {
			for range 1 + round%2 {
				check(r.device.LaunchGraph(g.stream, g.graph))
			}
		}
		check(r.Stream(1).AllReduce(x, x, ccl.Sum).Wait(r.ctx))
		r.expect("allreduce beside replays", x, combined(ccl.Uint8, ccl.Sum, r.everyNoise(size, round)))
		for i, g := range graphs {
			check(r.device.Synchronize(g.stream))
			inputs, what := r.everyNoise(g.src.Len(), 2*round+i), fmt.Sprintf(" in replay %d of graph %d", round, i)
			r.expect("allgather"+what, g.gathered, slices.Concat(share(inputs, 0)...))
			r.expect("reducescatter"+what, g.reduced, combined(ccl.Uint8, ccl.Max, share(inputs, r.Rank())))
			r.expect("allreduce"+what, g.sum, combined(ccl.Float32, ccl.Sum, inputs))
			r.expect("batch"+what, g.passed, inputs[r.previous])
		}
	}
	for _, g := range graphs {
		check(errors.Join(r.device.DestroyGraph(g.graph), r.device.DestroyStream(g.stream)))
	}
}

// uncapturable is for HIP, where a capture must be refused with the remedy, and leave the communicator usable.
func uncapturable(r *rank) {
	const size = 4000
	x, stream := r.alloc(size, 0), must(r.device.NewStream(false))
	r.upload(x, noise(size, 0, r.Rank()))
	s := r.DeviceStream(uintptr(stream))
	_, err := r.device.Capture(stream, func() error { return s.AllReduce(x, x, ccl.Sum).Err() })
	if !errors.Is(err, ccl.ErrRefused) || !strings.Contains(err.Error(), "--backend nccl") {
		check(errors.Join(errors.New("the capture was not refused with the remedy"), err))
	}
	check(s.AllReduce(x, x, ccl.Sum).Wait(r.ctx))
	r.expect("allreduce after a refusal", x, combined(ccl.Uint8, ccl.Sum, r.everyNoise(size, 0)))
}
