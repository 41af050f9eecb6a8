package tracee

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Call is the number of a system call.
type Call int

const noCall Call = -1

// String returns the call's name or number, and "" outside a call.
func (c Call) String() string {
	if name := c.describe().name; name != "" || c < 0 {
		return name
	}
	return "system call " + strconv.Itoa(int(c))
}

// WaitsForChild reports whether programs make this call to await a child's end.
func (c Call) WaitsForChild() bool {
	return c == unix.SYS_WAIT4 || c == unix.SYS_WAITID || c == unix.SYS_RT_SIGSUSPEND
}

type blockingCall struct {
	number Call
	name   string
	// resumes is set if the kernel continues the call after a stop, with its deadline kept.
	// The others may fail with EINTR or return a short count, as signal(7) says.
	resumes bool
}

func (c Call) describe() blockingCall {
	for _, calls := range [][]blockingCall{blockingCalls, olderBlockingCalls} {
		for _, call := range calls {
			if call.number == c {
				return call
			}
		}
	}
	return blockingCall{}
}

var blockingCalls = []blockingCall{
	{unix.SYS_CLOCK_NANOSLEEP, "clock_nanosleep", true},
	{unix.SYS_FUTEX, "futex", true},
	{unix.SYS_NANOSLEEP, "nanosleep", true},
	{unix.SYS_PPOLL, "ppoll", true},
	{unix.SYS_PSELECT6, "pselect6", true},
	{unix.SYS_RESTART_SYSCALL, "restart_syscall", true},
	{unix.SYS_RT_SIGSUSPEND, "rt_sigsuspend", true},
	{unix.SYS_WAIT4, "wait4", true},
	{unix.SYS_WAITID, "waitid", true},
	{unix.SYS_ACCEPT, "accept", false},
	{unix.SYS_ACCEPT4, "accept4", false},
	{unix.SYS_CLONE, "clone", false},
	{unix.SYS_CLONE3, "clone3", false},
	{unix.SYS_CLOSE, "close", false},
	{unix.SYS_CONNECT, "connect", false},
	{unix.SYS_EPOLL_PWAIT, "epoll_pwait", false},
	{unix.SYS_FCNTL, "fcntl", false},
	{unix.SYS_FDATASYNC, "fdatasync", false},
	{unix.SYS_FLOCK, "flock", false},
	{unix.SYS_FSYNC, "fsync", false},
	{unix.SYS_GETDENTS64, "getdents64", false},
	{unix.SYS_IOCTL, "ioctl", false},
	{unix.SYS_MMAP, "mmap", false},
	{unix.SYS_NEWFSTATAT, "newfstatat", false},
	{unix.SYS_OPENAT, "openat", false},
	{unix.SYS_PREAD64, "pread64", false},
	{unix.SYS_PWRITE64, "pwrite64", false},
	{unix.SYS_READ, "read", false},
	{unix.SYS_READV, "readv", false},
	{unix.SYS_RECVFROM, "recvfrom", false},
	{unix.SYS_RECVMSG, "recvmsg", false},
	{unix.SYS_RT_SIGTIMEDWAIT, "rt_sigtimedwait", false},
	{unix.SYS_SEMTIMEDOP, "semtimedop", false},
	{unix.SYS_SENDMSG, "sendmsg", false},
	{unix.SYS_SENDTO, "sendto", false},
	{unix.SYS_STATX, "statx", false},
	{unix.SYS_WRITE, "write", false},
	{unix.SYS_WRITEV, "writev", false},
}
