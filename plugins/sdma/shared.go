package sdma

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// layout starts the name of everything that ranks share. It changes with the
// arrangement of shared memory, and Join refuses ranks that differ in it.
const layout = "sdma/1/"

// mapRecords maps count zeroed records that all ranks asking for name share.
func mapRecords[T any](ctx context.Context, host backend.Host, name string, count int) ([]T, func(), error) {
	var record T
	memory, unmap, err := host.Segment(ctx, layout+name, count*int(unsafe.Sizeof(record)))
	if err != nil {
		return nil, nil, fmt.Errorf("map shared memory: %w", err)
	}
	return asRecords[T](memory), unmap, nil
}

func asRecords[T any](memory []byte) []T {
	var record T
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), len(memory)/int(unsafe.Sizeof(record)))
}
