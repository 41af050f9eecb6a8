package input

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
)

// awaited reports whether a process below this one waits to read pipe.
// One that hides its system calls, as a setuid program does, is taken to.
func awaited(pipe process.Pipe) bool {
	for _, info := range process.Descendants() {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", info.PID)) // the pattern is well formed
		for _, thread := range threads {
			fds, err := awaitedDescriptors(thread)
			if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) && !kernelShowsCalls() {
				return true
			}
			if slices.ContainsFunc(fds, func(fd int) bool { return info.Pipe(fd) == pipe }) {
				return true
			}
		}
	}
	return false
}

func kernelShowsCalls() bool { return unix.Access("/proc/self/syscall", unix.F_OK) == nil }

// olderCalls maps the calls that only amd64 has to the ones whose first arguments are the same.
var olderCalls = map[int]int{7: unix.SYS_PPOLL, 23: unix.SYS_PSELECT6, 232: unix.SYS_EPOLL_PWAIT}

// awaitedDescriptors lists what the thread, a folder in /proc, is blocked on reading.
func awaitedDescriptors(thread string) ([]int, error) {
	text, err := os.ReadFile(thread + "/syscall")
	if err != nil {
		return nil, err
	}
	var call int
	var first, second uint64
	if n, _ := fmt.Sscanf(string(text), "%d 0x%x 0x%x", &call, &first, &second); n < 3 { // it is running
		return nil, nil
	}
	if newer, older := olderCalls[call]; older && runtime.GOARCH == "amd64" {
		call = newer
	}
	const mostWatched = 1024
	var fds []int
	switch call {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2, unix.SYS_SPLICE, unix.SYS_TEE:
		fds = append(fds, int(int32(first)))
	case unix.SYS_PPOLL:
		watched := make([]unix.PollFd, min(uint32(second), mostWatched))
		err = readMemory(thread, first, watched)
		for _, entry := range watched {
			fds = append(fds, int(entry.Fd))
		}
	case unix.SYS_PSELECT6:
		count := int(min(uint32(first), mostWatched))
		set := make([]byte, (count+7)/8)
		err = readMemory(thread, second, set)
		for fd := range count {
			if set[fd/8]>>(fd%8)&1 == 1 {
				fds = append(fds, fd)
			}
		}
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		text, err = os.ReadFile(fmt.Sprintf("%s/fdinfo/%d", thread, int32(first)))
		for line := range strings.Lines(string(text)) {
			var fd int
			if n, _ := fmt.Sscanf(line, "tfd: %d", &fd); n == 1 {
				fds = append(fds, fd)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return fds, nil
}

func readMemory(thread string, address uint64, into any) error {
	memory, err := os.Open(thread + "/mem")
	if err != nil {
		return err
	}
	defer memory.Close()
	if _, err := memory.Seek(int64(address), 0); err != nil {
		return err
	}
	return binary.Read(memory, binary.NativeEndian, into)
}
