package process

// syscall.ForkExec resets each signal handler by a system call, and waits on a
// pipe for the exec. That is a tenth of a large launch. Here the kernel resets them,
// and the child, which only works through a list of calls, reports in shared memory.

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process/filelimit"
)

// cloneArgs is the first version of the kernel's struct clone_args.
type cloneArgs struct {
	flags      uint64
	_          [3]uint64
	exitSignal uint64
	_          [3]uint64
}

// childCall is a system call. Unless want is 0, any other result is a failure.
type childCall struct {
	number uintptr
	args   [3]uintptr
	want   uintptr
}

// vfork returns the child's pid, or a negated errno, once the child has made calls up to an exec or a failure.
func vfork(args *cloneArgs, calls *childCall, failure *syscall.Errno) int

// cloneRefused is set on Linux before 5.5, and under sandboxes that filter clone3.
var cloneRefused atomic.Bool

// forkExec is syscall.ForkExec for the attributes that Start sets.
func forkExec(path string, args []string, attr *syscall.ProcAttr) (int, error) {
	calls, inOrder := descriptorCalls(attr.Files)
	if !inOrder || cloneRefused.Load() {
		return syscall.ForkExec(path, args, attr)
	}
	names, namesErr := syscall.SlicePtrFromStrings([]string{path, attr.Dir})
	argv, argvErr := syscall.SlicePtrFromStrings(args)
	envp, envpErr := syscall.SlicePtrFromStrings(attr.Env)
	if err := cmp.Or(namesErr, argvErr, envpErr); err != nil {
		return 0, err
	}
	// The child gets these as numbers, so they must be on the heap and stay there.
	var pins runtime.Pinner
	defer pins.Unpin()
	address := func(p unsafe.Pointer) uintptr { pins.Pin(p); return uintptr(p) }

	calls = append(calls,
		childCall{number: unix.SYS_SETSID},
		childCall{number: unix.SYS_PRCTL, args: [3]uintptr{unix.PR_SET_PDEATHSIG, uintptr(attr.Sys.Pdeathsig)}},
		childCall{number: unix.SYS_GETPPID, want: uintptr(os.Getpid())}) // the parent may have died before that
	if attr.Dir != "" {
		calls = append(calls, childCall{number: unix.SYS_CHDIR, args: [3]uintptr{address(unsafe.Pointer(names[1]))}})
	}
	if fileLimitIsGos() {
		calls = append(calls, childCall{number: unix.SYS_SETRLIMIT, args: [3]uintptr{unix.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&filelimit.Original))}})
	}
	calls = append(calls, childCall{number: unix.SYS_EXECVE, args: [3]uintptr{
		address(unsafe.Pointer(names[0])), address(unsafe.Pointer(&argv[0])), address(unsafe.Pointer(&envp[0])),
	}})

	var failure syscall.Errno
	pid := vfork(&cloneArgs{flags: unix.CLONE_VM | unix.CLONE_VFORK | unix.CLONE_CLEAR_SIGHAND, exitSignal: uint64(unix.SIGCHLD)}, &calls[0], &failure)
	switch refusal := syscall.Errno(-pid); {
	case pid > 0 && failure == 0:
		return pid, nil
	case pid > 0:
		reapFailed(pid)
		return 0, failure
	case refusal == unix.EAGAIN || refusal == unix.ENOMEM:
		return 0, refusal
	}
	cloneRefused.Store(true)
	return syscall.ForkExec(path, args, attr)
}

// descriptorCalls puts files in their places one by one, unless that would overwrite one before its use.
// What is to be closed is closed on exec anyway.
func descriptorCalls(files []uintptr) (calls []childCall, inOrder bool) {
	const none = ^uintptr(0)
	for i, source := range files {
		switch target := uintptr(i); {
		case source == none:
		case source == target:
			calls = append(calls, childCall{number: unix.SYS_FCNTL, args: [3]uintptr{target, unix.F_SETFD}})
		case source < target && files[source] != none && files[source] != source:
			return nil, false
		default:
			calls = append(calls, childCall{number: unix.SYS_DUP3, args: [3]uintptr{source, target}})
		}
	}
	return calls, true
}

// fileLimitIsGos reports whether the limit on open files is as package syscall has raised it.
func fileLimitIsGos() bool {
	var now unix.Rlimit
	original := filelimit.Original
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &now) == nil && now.Max == original.Hard && now.Cur == now.Max-1 && now.Cur != original.Soft
}

// reapFailed waits for a child that is exiting. An agent's reaper may be first.
func reapFailed(pid int) {
	for {
		if _, err := syscall.Wait4(pid, nil, 0, nil); !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}
