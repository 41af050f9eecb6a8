package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Pipe identifies a pipe or a FIFO across processes. The zero value is none.
type Pipe struct {
	major, minor uint32
	inode        uint64
}

// PipeOf returns the pipe behind one of this process's files, if it is one.
func PipeOf(file *os.File) Pipe { return Info{PID: os.Getpid()}.Pipe(int(file.Fd())) }

// Pipe returns the pipe behind one of the process's descriptors, if it is one.
func (i Info) Pipe(fd int) Pipe {
	var stat unix.Statx_t
	// A file server that hangs is not asked.
	err := unix.Statx(unix.AT_FDCWD, i.descriptor(fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return Pipe{}
	}
	return Pipe{stat.Dev_major, stat.Dev_minor, stat.Ino}
}

// ReadsFIFO reports whether a descriptor, which is a pipe, has a name and is open for reading alone.
func (i Info) ReadsFIFO(fd int) bool {
	var link unix.Stat_t
	name, _ := os.Readlink(i.descriptor(fd)) // the process may have ended
	return strings.HasPrefix(name, "/") && unix.Lstat(i.descriptor(fd), &link) == nil && link.Mode&unix.S_IWUSR == 0
}

// Unread returns how many bytes wait in the pipe behind a descriptor that the process reads.
func (i Info) Unread(fd int) int {
	pipe, err := unix.Open(i.descriptor(fd), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(pipe)
	return Unread(pipe)
}

// Unread returns how many bytes wait in one of this process's pipes.
func Unread(pipe int) int {
	size, _ := unix.IoctlGetUint32(pipe, unix.TIOCINQ) // every pipe answers
	return int(size)
}

// EnlargePipe reports whether fd is a pipe that holds size bytes or more afterwards. It only changes speed.
func EnlargePipe(fd, size int) bool {
	held, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err == nil && held < size {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size)
	}
	return err == nil
}

// Activity returns a number that changes when the process computes or wakes.
func (i Info) Activity() uint64 {
	activity := uint64(i.PID) + i.ticks
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", i.PID)) // the process may have ended
	for line := range strings.Lines(string(status)) {
		if _, count, found := strings.Cut(line, "ctxt_switches:"); found {
			switches, _ := strconv.ParseUint(strings.TrimSpace(count), 10, 64) // the kernel wrote it
			activity += switches
		}
	}
	return activity
}

func (i Info) descriptor(fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", i.PID, fd) }
