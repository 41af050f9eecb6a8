// Package ipc lets the processes of one machine share memory and wait for each other.
//
// A segment is an anonymous file, which a [FileConn] hands to other processes:
// it has no name to leak and does not count against /dev/shm. A [Doorbell] and a
// [Ring] live inside a mapped segment, and a [Heap] allocates from one.
// All start from zeroed memory, so no process has to initialise them first.
package ipc

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// NewSegment returns size bytes of zeroed shared memory, which take no room
// until they are touched. name only labels it in /proc.
func NewSegment(name string, size int) (*os.File, error) { return newSegment(name, size, 0) }

func newSegment(name string, size, seals int) (*os.File, error) {
	const maxLabel = 200
	label := "gorun:" + name[:min(len(name), maxLabel)]
	fd, err := unix.MemfdCreate(label, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("ipc: create shared memory: %w", withRemedy(err))
	}
	file := os.NewFile(uintptr(fd), label)
	if err := resize(file, size); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// A segment that shrank would crash every process that has it mapped.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals|unix.F_SEAL_SHRINK); err != nil {
		return nil, errors.Join(fmt.Errorf("ipc: seal shared memory: %w", err), file.Close())
	}
	return file, nil
}

func resize(file *os.File, size int) error {
	if size > 0 && !FitsFile(size) { // the kernel would answer with SIGXFSZ, which ends a C program
		return fmt.Errorf("ipc: size shared memory to %d bytes: %w: "+
			"raise the limit on file size (ulimit -f) from %d bytes",
			size, unix.EFBIG, fileSizeLimit())
	}
	if err := file.Truncate(int64(size)); err != nil {
		return fmt.Errorf("ipc: size shared memory to %d bytes: %w", size, withRemedy(err))
	}
	return nil
}

// Map maps size bytes of a segment from offset, a multiple of the page size.
// The mapping outlives the file.
func Map(file *os.File, offset int64, size int) ([]byte, error) {
	memory, err := unix.Mmap(int(file.Fd()), offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("ipc: map %d bytes of shared memory: %w", size, withRemedy(err))
	}
	keepFromCoreDumps(memory)
	return memory, nil
}

// keepFromCoreDumps is needed since a dump would touch, and so allocate, every
// sparse page. A forked child, such as a data loader, can still read the memory.
func keepFromCoreDumps(memory []byte) { _ = unix.Madvise(memory, unix.MADV_DONTDUMP) }

// Unmap undoes [Map], [SystemV.Map] or [NewSystemV]. memory must be the very slice that it returned.
func Unmap(memory []byte) error {
	err := unix.Munmap(memory)
	if errors.Is(err, unix.EINVAL) { // it is not from Map
		err = unix.SysvShmDetach(memory)
	}
	if err != nil {
		return fmt.Errorf("ipc: unmap shared memory: %w", err)
	}
	return nil
}

func withRemedy(err error) error {
	switch {
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w: raise the limit on address space (ulimit -v) or vm.max_map_count", err)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("%w: raise the limit on open files (ulimit -n)", err)
	}
	return err
}
