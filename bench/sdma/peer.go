package main

import "github.com/gorun-hpc/gorun/ccl"

// peer compares an allgather of 1 GiB shards with plain copies that one rank makes alone.
// The allgather is not in place, so it writes every byte that is counted.
func peer(b *bench) {
	const shard, repeats = 1 << 30, 20
	src, dst := must(b.Alloc(b.ctx, ccl.Float32, shard/4)), must(b.Alloc(b.ctx, ccl.Float32, shard/4*b.Size()))
	b.fill(src)
	allGather := b.repeat(func(s ccl.Stream) *ccl.Work { return s.AllGather(dst, src) })
	spare, stream := must(b.device.Alloc(2*shard)), must(b.device.NewStream(false))
	plain := func(count int) {
		for i := 0; i < count && b.Rank() == 0; i++ {
			check(b.device.Copy(stream, spare, spare+shard, shard))
		}
		check(b.device.Synchronize(stream))
	}
	allGather(2)
	plain(2)
	var copies, gathers series
	for range rounds {
		copies = append(copies, b.timed(repeats, plain))
		gathers = append(gathers, b.timed(repeats, allGather))
	}
	b.expectGathered(dst)
	outputs := b.Size() * b.Size()
	b.report("device copy of 1 GiB", copies, bandwidth(shard, copies))
	b.report("allgather of 1 GiB shards", gathers, bandwidth(outputs*shard, gathers))
	ratio := 100 * float64(outputs) * copies.median() / gathers.median()
	b.judge("allgather, of the copy bandwidth", ratio, ratio >= 70, "at least 70")
	b.latency(dst)
}
