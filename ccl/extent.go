package ccl

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// extent is a range of addresses that a task reads or writes.
type extent struct {
	device, write bool
	lo, hi        uint64
}

func start(b *backend.Buffer) uint64 {
	if b.Space == backend.DeviceMemory {
		return b.Addr
	}
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b.Host))))
}

func extentOf(b *backend.Buffer, write bool) extent {
	return extent{device: b.Space == backend.DeviceMemory, write: write, lo: start(b), hi: start(b) + uint64(b.Size)}
}

func (e extent) conflicts(other extent) bool {
	return (e.write || other.write) && e.device == other.device && max(e.lo, other.lo) < min(e.hi, other.hi)
}

func anyConflict(some, others []extent) bool {
	for _, e := range some {
		for _, other := range others {
			if e.conflicts(other) {
				return true
			}
		}
	}
	return false
}

func overlap(a, b *backend.Buffer) bool { return extentOf(a, true).conflicts(extentOf(b, true)) }

// extents returns what the program's buffers cover.
func (t *task) extents() []extent {
	if len(t.ranges) == 0 {
		op := &t.op
		t.ranges = append(t.ranges, extentOf(&op.Dst, op.Kind != backend.Broadcast || op.Root != t.comm.Rank()),
			extentOf(&op.Src, false))
		for i := range op.Transfers {
			t.ranges = append(t.ranges, extentOf(&op.Transfers[i].Buffer, !op.Transfers[i].Send))
		}
	}
	return t.ranges
}

// writesOverlap sorts extents, all of one space, and reports whether any two conflict.
func writesOverlap(extents []extent) bool {
	slices.SortFunc(extents, func(a, b extent) int { return cmp.Compare(a.lo, b.lo) })
	var usedTo, writtenTo uint64
	for _, e := range extents {
		if e.lo == e.hi {
			continue
		}
		if e.lo < writtenTo || e.write && e.lo < usedTo {
			return true
		}
		usedTo = max(usedTo, e.hi)
		if e.write {
			writtenTo = e.hi
		}
	}
	return false
}
