package shm

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestBuffersOver4GiB(t *testing.T) {
	if os.Getenv("GORUN_TEST_HUGE") == "" {
		t.Skip("it needs 9 GiB of memory: set GORUN_TEST_HUGE=1")
	}
	const size = 4<<30 + 12345
	for _, nodes := range [][]int{{0, 0}, {0, 1}} {
		runWorld(t, nodes, func(r *testRank) (err error) {
			b := backend.Buffer{Size: size}
			if r.rank() == 0 {
				b.Space = backend.SharedMemory
				b.Host, b.Addr, err = r.member.Heap.Alloc(size)
				defer func() { _ = r.member.Heap.Free(b.Addr) }()
			} else {
				b.Host, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
				defer func() { _ = unix.Munmap(b.Host) }()
			}
			if err != nil {
				return err
			}
			// The period divides no power of two, so an offset that wrapped would show.
			period := func(factor int) []byte {
				data := make([]byte, 251*4001)
				for i := range data {
					data[i] = byte(i % 251 * factor)
				}
				return data
			}
			fill := func(factor int) {
				for pattern, rest := period(factor), b.Host; len(rest) > 0; {
					rest = rest[copy(rest, pattern):]
				}
			}
			for seq, op := range []*backend.Op{
				{Kind: backend.AllReduce, Type: backend.Uint8, Reduction: backend.Sum, Count: size, Dst: b, Src: b},
				{Kind: backend.Broadcast, Type: backend.Uint8, Count: size, Dst: b, Root: 1},
				transferWith(1-r.rank(), r.rank() == 0, b),
			} {
				fill(1 + r.rank())
				op.Seq = uint64(seq)
				if err := r.submit(op); err != nil {
					return err
				}
				for pattern, rest := period(3-seq), b.Host; len(rest) > 0; rest = rest[min(len(rest), len(pattern)):] {
					if !bytes.HasPrefix(rest, pattern[:min(len(rest), len(pattern))]) {
						return fmt.Errorf("%v is wrong near byte %d", op.Kind, size-len(rest))
					}
				}
			}
			return nil
		})
	}
}
