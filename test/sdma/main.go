// Command sdma-scenarios checks what is particular to the sdma backend, in rank
// placement, on test doubles or on GPUs. Run it on two or more ranks:
//
//	gorun -np 2 --backend sdma sdma-scenarios bits long streams graph
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

var scenarios = map[string]func(*rank){
	"bits": bits, "long": long, "free": free,
	"streams": streams, "crowd": crowd, "graph": graph, "uncapturable": uncapturable, "held": held,
	"abort": abort, "disagree": disagree,
}

// rank is one process in one scenario. Its methods end the process on any failure.
type rank struct {
	*ccl.Comm
	ctx    context.Context
	device *cudahip.Device
	// hosts has the same members, and an order of collectives of its own.
	hosts *ccl.Comm
	// next and previous are the neighbours in a ring.
	next, previous int
}

var scenario string

func main() {
	if len(os.Args) < 2 || slices.ContainsFunc(os.Args[1:], func(name string) bool { return scenarios[name] == nil }) {
		fmt.Fprintln(os.Stderr, "usage: sdma-scenarios NAME..., from", slices.Sorted(maps.Keys(scenarios)))
		os.Exit(2)
	}
	must(cudahip.LoadDetected()) // as a framework starts the runtime before it calls Init
	for _, scenario = range os.Args[1:] {
		watchdog := time.AfterFunc(90*time.Second, func() { check(context.DeadlineExceeded) })
		r := &rank{ctx: context.Background()}
		r.Comm = must(ccl.Init(r.ctx))
		r.hosts = must(r.Split(r.ctx, 0, 0))
		r.device = must(must(cudahip.LoadDetected()).Open(r.Setup().Device))
		r.next, r.previous = (r.Rank()+1)%r.Size(), (r.Rank()+r.Size()-1)%r.Size()
		start := time.Now()
		scenarios[scenario](r)
		check(r.Close())
		watchdog.Stop()
		if r.Rank() == 0 {
			fmt.Printf("ok %s (%.1f s)\n", scenario, time.Since(start).Seconds())
		}
	}
}

func check(err error) {
	if err != nil {
		panic(fmt.Sprintf("%s: %v", scenario, err))
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// noise returns the same random bytes for the same seeds, on every rank.
func noise(size, seed, rank int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed)<<8|uint64(rank))
	data := make([]byte, size)
	must(rand.NewChaCha8(key).Read(data))
	return data
}

// everyNoise returns each rank's noise.
func (r *rank) everyNoise(size, seed int) [][]byte {
	all := make([][]byte, r.Size())
	for rank := range all {
		all[rank] = noise(size, seed, rank)
	}
	return all
}

// alloc returns bytes of device memory, offset bytes into an allocation that is large enough for peers to map.
func (r *rank) alloc(size, offset int) ccl.Buffer {
	return must(r.Alloc(r.ctx, ccl.Uint8, max(offset+size, 2<<20))).Range(offset, offset+size)
}

// allocOwn is alloc for memory that is the program's own.
func (r *rank) allocOwn(size, offset int) ccl.Buffer {
	return ccl.Wrap(uintptr(must(r.device.Alloc(offset+size)))+uintptr(offset), ccl.Uint8, size)
}

func (r *rank) upload(dst ccl.Buffer, data []byte) {
	check(r.Stream(transferStream).Copy(dst.As(ccl.Uint8), ccl.Slice(data)).Wait(r.ctx))
}

// transferStream is one that no scenario holds up.
const transferStream = 9

func (r *rank) expect(what string, x ccl.Buffer, want []byte) {
	got := make([]byte, len(want))
	check(r.Stream(transferStream).Copy(ccl.Slice(got), x.As(ccl.Uint8)).Wait(r.ctx))
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for got[at] == want[at] {
		at++
	}
	check(fmt.Errorf("%s: from byte %d of %d, rank %d has %x, not %x", what, at, len(want), r.Rank(),
		got[at:min(at+8, len(got))], want[at:min(at+8, len(got))]))
}

// meet is a barrier of the hosts alone.
func (r *rank) meet() error {
	x := ccl.Slice([]int32{0})
	return r.hosts.Stream(transferStream).AllReduce(x, x, ccl.Sum).Wait(r.ctx)
}
