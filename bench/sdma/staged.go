package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/bindings/cublas"
	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

const (
	stagedShard = 128 << 20
	gemmSide    = 8192
)

// staged compares an in-place allgather with bare copies, and a GEMM loop beside collectives with the loop alone.
func staged(b *bench) {
	const count = stagedShard / 4
	alloc := func(shards int) ccl.Buffer { return must(b.Alloc(b.ctx, ccl.Float32, shards*count)) }
	gathered, terms, sum := alloc(b.Size()), alloc(b.Size()), alloc(1)
	own := gathered.Range(b.Rank()*count, (b.Rank()+1)*count)
	b.fill(own)
	b.fill(terms)
	allGather := b.repeat(func(s ccl.Stream) *ccl.Work { return s.AllGather(gathered, own) })
	reduceScatter := b.repeat(func(s ccl.Stream) *ccl.Work { return s.ReduceScatter(sum, terms, ccl.Sum) })
	bare, loop := b.bareCopies(), b.newGEMMLoop()

	var copies, gathers, scatters series
	for round := range rounds + 1 {
		if round == 1 {
			copies, gathers, scatters = nil, nil, nil // the first round warms up
		}
		copies = append(copies, b.timed(10, bare))
		gathers = append(gathers, b.timed(10, allGather))
		scatters = append(scatters, b.timed(10, reduceScatter))
	}
	received := (b.Size() - 1) * b.Size() * stagedShard
	b.report("bare pinned copies of 128 MiB, out and in", copies, bandwidth(received, copies))
	b.report("in-place allgather of 128 MiB shards", gathers, bandwidth(received, gathers))
	b.report("reduce-scatter of 128 MiB shards", scatters, bandwidth(received, scatters))
	ratio := 100 * copies.median() / gathers.median()
	b.judge("allgather, of the bare copies' bandwidth", ratio, ratio >= 80, "at least 80")

	b.slowdown(loop, "allgather", allGather, 5)
	b.slowdown(loop, "reduce-scatter", reduceScatter, 25)
	b.expectGathered(gathered)
	b.expect("reduce-scatter", sum, func(i int) (total float32) {
		for rank := range b.Size() {
			total += pattern(rank, b.Rank()*count+i)
		}
		return total
	})
	b.latency(gathered)
}

func (b *bench) pinned(size int) []byte {
	memory := must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS))
	must(b.device.Register(memory))
	return memory
}

// bareCopies moves the bytes of an allgather with no synchronisation: a shard out on one stream, and
// the peers' in on another.
func (b *bench) bareCopies() func(count int) {
	d, size := b.device, b.Size()*stagedShard
	host, device := cudahip.HostAddress(b.pinned(size)), must(d.Alloc(size))
	out, in := must(d.NewStream(false)), must(d.NewStream(false))
	return func(count int) {
		for range count {
			check(errors.Join(d.Copy(out, host, device, stagedShard),
				d.Copy(in, device+stagedShard, host+stagedShard, size-stagedShard)))
		}
		check(errors.Join(d.Synchronize(out), d.Synchronize(in)))
	}
}

// gemmLoop squares a random bfloat16 matrix.
type gemmLoop struct {
	*cublas.Multiplier
	device  *cudahip.Device
	product cublas.Product
	stream  cudahip.Stream
	events  [3]cudahip.Event
}

// newGEMMLoop returns nil except on rank 0. Loops of several ranks on one GPU would slow each other.
func (b *bench) newGEMMLoop() *gemmLoop {
	if b.Rank() != 0 {
		return nil
	}
	const size = 2 * gemmSide * gemmSide
	d, host := b.device, b.pinned(2*size)
	for i := 0; i < size; i += 2 {
		binary.LittleEndian.PutUint16(host[i:], reduce.ToBFloat16(rand.Float32()-0.5))
	}
	a, c := must(d.Alloc(size)), must(d.Alloc(size))
	g := &gemmLoop{
		Multiplier: must(cublas.Open(d.Ordinal)), device: d, stream: must(d.NewStream(false)),
		product: cublas.Product{Type: ccl.BFloat16, M: gemmSide, N: gemmSide, K: gemmSide},
	}
	g.product.C, g.product.A, g.product.B = uintptr(c), uintptr(a), uintptr(a)
	for i := range g.events {
		g.events[i] = must(d.NewEvent())
	}
	check(errors.Join(d.Copy(g.stream, a, cudahip.HostAddress(host), size), g.Multiply(uintptr(g.stream), g.product),
		d.Copy(g.stream, cudahip.HostAddress(host[size:]), c, size), d.Synchronize(g.stream)))
	checkSquare(host[:size], host[size:])
	return g
}

// checkSquare recomputes some elements of c, which should be a·a.
func checkSquare(a, c []byte) {
	at := func(matrix []byte, row, column int) float64 {
		return float64(reduce.FromBFloat16(binary.LittleEndian.Uint16(matrix[2*(row*gemmSide+column):])))
	}
	for range 20 {
		row, column, want := rand.IntN(gemmSide), rand.IntN(gemmSide), 0.0
		for i := range gemmSide {
			want += at(a, row, i) * at(a, i, column)
		}
		if got := at(c, row, column); !(math.Abs(got-want) <= 0.01*(1+math.Abs(want))) {
			check(fmt.Errorf("the GEMM gives %v in row %d, column %d, not %v", got, row, column, want))
		}
	}
}

// during keeps products enqueued for as long as run takes, and returns the seconds for one.
func (g *gemmLoop) during(run func()) float64 {
	if g == nil {
		run()
		return 0
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		run()
	}()
	start := time.Now()
	for count := 0; ; count++ {
		event := g.events[count%len(g.events)]
		for !must(g.device.Reached(event)) {
			time.Sleep(20 * time.Microsecond)
		}
		select {
		case <-done:
			check(g.device.Synchronize(g.stream))
			return time.Since(start).Seconds() / float64(count)
		default:
			check(errors.Join(g.Multiply(uintptr(g.stream), g.product), g.device.Record(g.stream, event)))
		}
	}
}

// slowdown runs the loop alone and beside a collective, in turn and for equally long, since a hot GPU lowers its clock.
func (b *bench) slowdown(loop *gemmLoop, name string, collective func(count int), limit float64) {
	const repeats = 60
	var alone, beside, collectives series
	for round := range rounds + 1 {
		if round == 1 {
			alone, beside, collectives = nil, nil, nil
		}
		seconds := b.timed(repeats, func(count int) {
			beside = append(beside, loop.during(func() { collective(count) }))
		})
		collectives = append(collectives, seconds)
		alone = append(alone, loop.during(func() { time.Sleep(time.Duration(seconds * repeats * 1e9)) }))
	}
	b.report("GEMM alone", alone, "")
	b.report("GEMM beside "+name, beside, "")
	b.report(name+" beside the GEMM", collectives, "")
	percent := 100 * (beside.median()/alone.median() - 1)
	b.judge("GEMM slowdown beside "+name, percent, percent <= limit, fmt.Sprint("at most ", limit))
}
