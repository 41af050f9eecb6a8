package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// checkCopy sends bytes from private memory through two allocations and the heap, at odd offsets.
func checkCopy(r *run) error {
	const margin = 64
	sizes := []int{1, 7, 4096, 1<<20 + 1}
	return r.each(len(sizes), func(i int) error {
		n := sizes[i]
		sent, got, around := pattern(n, r.rank), make([]byte, n), pattern(n+margin, r.rank+1)
		first, firstErr := r.world.Alloc(r.ctx, ccl.Uint8, n+margin)
		second, secondErr := r.world.Alloc(r.ctx, ccl.Uint8, n+margin)
		heap, heapErr := r.world.AllocHost(r.ctx, ccl.Uint8, n)
		if err := errors.Join(firstErr, secondErr, heapErr); err != nil {
			return err
		}
		if err := r.copyAlong(ccl.Slice(around), second); err != nil {
			return err
		}
		if err := r.copyAlong(ccl.Slice(sent), first.Range(1, n+1), second.Range(3, n+3),
			heap, first.Range(0, n), ccl.Slice(got)); err != nil {
			return err
		}
		if !bytes.Equal(got, sent) {
			return fmt.Errorf("on rank %d, %d bytes changed on their way to the device and back", r.rank, n)
		}
		want := slices.Concat(around[:3], sent, around[n+3:])
		if err := r.copyAlong(second, ccl.Slice(around)); err != nil {
			return err
		}
		if !bytes.Equal(around, want) {
			return fmt.Errorf("on rank %d, a copy of %d bytes wrote outside its destination", r.rank, n)
		}
		return errors.Join(first.Free(), second.Free(), heap.Free())
	})
}

func (r *run) copyAlong(route ...ccl.Buffer) error {
	for hop := 1; hop < len(route); hop++ {
		if err := r.world.Copy(r.ctx, route[hop], route[hop-1]); err != nil {
			return err
		}
	}
	return nil
}

// checkOutOfMemory asks for more than any device has. That must fail, and leave the session usable.
func checkOutOfMemory(r *run) error {
	if !r.setup.Backend.DeviceMemory {
		return skip("no device memory")
	}
	const tooMuch = 1 << 46 // the most that ccl passes on
	if _, err := r.world.Alloc(r.ctx, ccl.Uint8, tooMuch); err == nil {
		return fmt.Errorf("on rank %d, an allocation of 64 TiB was reported as a success", r.rank)
	}
	if err := r.verify(variants(backend.Batch)[:1]); err != nil {
		return fmt.Errorf("after an allocation that failed: %w", err)
	}
	return nil
}
