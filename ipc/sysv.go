package ipc

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// SystemV names System V shared memory, which stands in for a segment that
// would exceed the limit on file size (ulimit -f). It lasts while some process
// has it mapped, and only processes of one user and IPC namespace can share it.
type SystemV struct {
	ID, Size  int
	Namespace uint64
}

// FitsFile reports whether this process may make a segment of that size.
func FitsFile(size int) bool { return uint64(size) <= fileSizeLimit() }

func fileSizeLimit() uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) // fails only for bad arguments
	return limit.Cur
}

// NewSystemV maps size bytes of zeroed shared memory, which take no room until they are touched.
func NewSystemV(size int) (SystemV, []byte, error) {
	const noReserve = 0o10000 // SHM_NORESERVE
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, size, noReserve|0o600)
	if err != nil {
		return SystemV{}, nil, fmt.Errorf("ipc: create %d bytes of System V shared memory: %w: "+
			"lift the limit on file size (ulimit -f), or raise kernel.shmmax, shmall and shmmni", size, err)
	}
	name := SystemV{ID: id, Size: size, Namespace: namespace()}
	memory, err := name.Map()
	// The kernel frees removed memory with its last mapping, and lets others map it until then.
	_, _ = unix.SysvShmCtl(id, unix.IPC_RMID, nil) // its creator always may
	return name, memory, err
}

// Map maps the memory. [Unmap] undoes it.
func (s SystemV) Map() ([]byte, error) {
	if s.Namespace != namespace() { // the ID would name someone else's memory
		return nil, errors.New("ipc: under a limit on file size, memory is shared only within one IPC namespace: " +
			"start gorun with ulimit -f unlimited, or the container with --ipc=host")
	}
	memory, err := unix.SysvShmAttach(s.ID, 0, 0)
	switch {
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EIDRM):
		return nil, errOwnerGone
	case err != nil:
		return nil, fmt.Errorf("ipc: map %d bytes of shared memory: %w", s.Size, withRemedy(err))
	case len(memory) != s.Size:
		return nil, errors.Join(errOwnerGone, Unmap(memory))
	}
	keepFromCoreDumps(memory)
	return memory, nil
}

var errOwnerGone = errors.New("ipc: the process that made this shared memory has left")

func namespace() uint64 {
	var stat unix.Stat_t
	_ = unix.Stat("/proc/self/ns/ipc", &stat) // a kernel without namespaces gives 0 to all
	return stat.Ino
}
