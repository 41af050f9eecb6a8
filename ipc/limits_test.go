package ipc

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// limitedOwners opens a heap twice, under a limit on file size of 1 MiB.
func limitedOwners(t *testing.T) (a, b *Heap) {
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_FSIZE, &before); err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 20, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(unix.RLIMIT_FSIZE, &before) })
	file, systemV, err := NewHeap(2)
	if err != nil || !systemV {
		t.Fatal(systemV, err)
	}
	other := os.NewFile(uintptr(must(unix.Dup(int(file.Fd())))), "heap")
	return must(OpenHeap(file, 0, 2)), must(OpenHeap(other, 1, 2))
}

func TestHeapOutgrowsTheLimitOnFileSize(t *testing.T) {
	heap, peer := limitedOwners(t)
	defer heap.Close()
	defer peer.Close()
	neighbour, neighbourAddr, _ := heap.Alloc(64)
	neighbour[63] = 9
	// The small blocks add up to more than is kept, and lie across pages.
	for _, size := range []int{70 << 20, 300 << 10, 3000} {
		for range 2 {
			var addrs []uint64
			for total := 0; total <= keptLimit; total += size {
				memory, addr, err := heap.Alloc(size)
				if err != nil || bytes.Count(memory, []byte{0}) != size {
					t.Fatalf("%d bytes are not zeroed: %v", size, err)
				}
				memory[0], memory[size/2], memory[size-1] = 1, 2, 3
				if seen := must(peer.Bytes(addr, size)); seen[0] != 1 || seen[size-1] != 3 {
					t.Fatalf("the peer does not see the block at %#x", addr)
				}
				addrs = append(addrs, addr)
			}
			for _, addr := range addrs {
				if err := heap.Free(addr); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	if neighbour[63] != 9 || heap.Free(neighbourAddr) != nil {
		t.Error("a live block was cleared")
	}
}

func TestSystemVMemoryEndsWithItsLastMapping(t *testing.T) {
	heap, peer := limitedOwners(t)
	defer peer.Close()
	_, addr, err := heap.Alloc(64)
	if err := errors.Join(err, heap.Close(), heap.Free(addr)); err != nil {
		t.Fatal(err)
	}
	if _, err := peer.Bytes(addr, 64); !errors.Is(err, errOwnerGone) {
		t.Errorf("after its owner closed, a block gave %v", err)
	}
}

func TestSystemVMemoryOfAnotherNamespaceIsNotMapped(t *testing.T) {
	name, memory, err := NewSystemV(4096)
	if err != nil {
		t.Fatal(err)
	}
	name.Namespace++
	if _, err := name.Map(); err == nil {
		t.Error("it was mapped")
	}
	if err := Unmap(memory); err != nil {
		t.Error(err)
	}
}
