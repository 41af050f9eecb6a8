package ipc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// twoViews maps one segment twice, as two processes would.
func twoViews(t *testing.T, size int) (a, b []byte) {
	file := must(NewSegment("test", size))
	defer file.Close()
	a, b = must(Map(file, 0, size)), must(Map(file, 0, size))
	t.Cleanup(func() {
		if err := errors.Join(Unmap(a), Unmap(b)); err != nil {
			t.Error(err)
		}
	})
	return a, b
}

func TestASegmentCannotShrink(t *testing.T) {
	file := must(NewSegment("test", 8192))
	defer file.Close()
	if err := file.Truncate(0); !errors.Is(err, unix.EPERM) {
		t.Fatalf("got %v", err)
	}
}

func TestNoRingOfADoorbellIsMissed(t *testing.T) {
	a, b := twoViews(t, 4096)
	var turn atomic.Int32
	play := func(bell *Doorbell, first int32) {
		for mine := first; mine < 4000; mine += 2 {
			if !bell.Wait(Patience{}, time.Minute, func() bool { return turn.Load() == mine }) {
				t.Errorf("turn %d never came", mine)
				return
			}
			turn.Add(1)
			bell.Ring()
		}
	}
	other := make(chan struct{})
	go func() { defer close(other); play(DoorbellAt(a), 0) }()
	play(DoorbellAt(b), 1)
	<-other
	if DoorbellAt(a).Wait(PatienceFor(1, 1), time.Millisecond, func() bool { return false }) {
		t.Error("a wait for nothing succeeded")
	}
}

func TestOnlyRanksWithACoreSpin(t *testing.T) {
	if PatienceFor(2, 2).Spins == 0 || PatienceFor(3, 2).Spins != 0 {
		t.Errorf("2 on 2 cores: %v; 3 on 2: %v", PatienceFor(2, 2), PatienceFor(3, 2))
	}
}

func TestRingKeepsRecordsWholeAndInOrder(t *testing.T) {
	a, b := twoViews(t, RingHeader+256)
	writer, reader := must(NewRing(a)), must(NewRing(b))
	const records = 5000
	record := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, i*7%(writer.MaxRecord()+1)) }
	go func() {
		for i := range records {
			var room []byte
			writer.Writable().Wait(Patience{}, 0,
				func() bool { room = writer.Reserve(len(record(i))); return room != nil })
			copy(room, record(i))
			writer.Commit()
		}
	}()
	for i := range records {
		reader.Readable().Wait(Patience{}, time.Minute, func() bool { return !reader.Empty() })
		if got, err := reader.Peek(); err != nil || got == nil || !bytes.Equal(got, record(i)) {
			t.Fatalf("record %d: %v, %v", i, got, err)
		}
		reader.Release()
	}
}

func TestRingRefusesAnImpossibleLength(t *testing.T) {
	memory, _ := twoViews(t, RingHeader+256)
	ring := must(NewRing(memory))
	ring.Reserve(8)
	ring.Commit()
	for _, length := range []uint64{9, 1 << 40, skipToStart, skipToStart - 1} {
		binary.NativeEndian.PutUint64(memory[RingHeader:], length)
		if _, err := ring.Peek(); !errors.Is(err, ErrCorrupt) {
			t.Errorf("length %d: %v", length, err)
		}
	}
}

func twoOwners(t *testing.T) (a, b *Heap, resident func() int64) {
	file := must(NewSegment("heap", 0))
	t.Cleanup(func() { file.Close() })
	open := func(owner int) *Heap {
		heap := must(OpenHeap(os.NewFile(uintptr(must(unix.Dup(int(file.Fd())))), "heap"), owner, 2))
		t.Cleanup(func() { heap.Close() })
		return heap
	}
	return open(0), open(1), func() int64 {
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
			t.Fatal(err)
		}
		return stat.Blocks * 512
	}
}

func TestHeapBlocksAreZeroedApartAndSeenByPeers(t *testing.T) {
	peer, heap, _ := twoOwners(t)
	random := rand.New(rand.NewPCG(1, 1))
	live := map[uint64][]byte{}
	for i := range 3000 {
		memory, addr, err := heap.Alloc(1 + random.IntN(1<<random.IntN(20)))
		if err != nil || addr%64 != 0 || bytes.Count(memory, []byte{0}) != len(memory) {
			t.Fatalf("block %d at %#x is not aligned and zeroed: %v", i, addr, err)
		}
		if found, ok := heap.Find(memory[len(memory)-1:]); !ok || found != addr+uint64(len(memory)-1) {
			t.Fatalf("block %d at %#x was found at %#x, %v", i, addr, found, ok)
		}
		live[addr] = bytes.Repeat([]byte{byte(i) | 1}, len(memory))
		copy(memory, live[addr])
		for addr, want := range live {
			if len(live) < 40 {
				break
			}
			if !bytes.Equal(must(peer.Bytes(addr, len(want))), want) || heap.Free(addr) != nil {
				t.Fatalf("the block at %#x was overwritten", addr)
			}
			delete(live, addr)
		}
	}
	if _, ok := heap.Find(make([]byte, 8)); ok {
		t.Error("ordinary memory was found in the heap")
	}
}

func TestHeapGrowsAndGivesMemoryBack(t *testing.T) {
	heap, peer, resident := twoOwners(t)
	const size = 70 << 20 // more than the first two arenas hold
	memory, addr, err := heap.Alloc(size)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < size; i += 4096 {
		memory[i] = 1
	}
	if resident() < size || must(peer.Bytes(addr, size))[size-4096] != 1 {
		t.Fatalf("%d bytes are resident", resident())
	}
	if err := heap.Free(addr); err != nil || resident() > 4<<20 {
		t.Fatalf("%d bytes are resident after Free: %v", resident(), err)
	}
	if heap.Free(addr) == nil {
		t.Error("a second Free succeeded")
	}
	if _, err := peer.Bytes(2<<regionBits, 1); err == nil {
		t.Error("an address outside the heap was mapped")
	}
}
