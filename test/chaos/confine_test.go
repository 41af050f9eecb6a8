package chaos

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	bedScript = "../bed/bed"
	diskSize  = 16 << 20
)

// confine returns only in a session of its own, inside a bed's PID namespace, where no fault can reach anything else.
// Outside, it runs this program again in a new bed, which ends when this process does.
func confine(nodes int) {
	if os.Getenv("BED") == "" {
		runtime.LockOSThread() // Pdeathsig follows the thread
		bed := exec.Command(bedScript, append([]string{"--nodes", strconv.Itoa(nodes)}, os.Args...)...)
		bed.Stdout, bed.Stderr = os.Stdout, os.Stderr
		bed.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
		check(0, bed.Run())
		os.Exit(0)
	}
	if !slices.Contains(procList(1, "cmdline"), bedScript) ||
		check(os.Readlink("/proc/self")) != fmt.Sprint(os.Getpid()) {
		log.Fatal("BED is set, but this is not a bed that the test has made: unset it")
	}
	check(unix.Setsid())
}

// signalEach refuses the numbers that stand for a group, for all processes or for the bed itself.
func signalEach(signal syscall.Signal, pids ...int) {
	for _, pid := range pids {
		if pid < 2 {
			log.Panicf("refusing to send %v to pid %d", signal, pid)
		}
		_ = syscall.Kill(pid, signal) // it may have ended
	}
}

// holder returns the folder in /proc of the process that holds a node's namespaces.
func holder(host string) string {
	var pid int
	check(fmt.Sscan(string(check(os.ReadFile(filepath.Join(os.Getenv("BED"), "ns", host)))), &pid))
	return fmt.Sprint("/proc/", pid)
}

// fillDisk fills a tmpfs of diskSize, and refuses a folder that lies on any other disk. It returns the filler.
func fillDisk(folder string) (string, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(folder, &disk); err != nil {
		return "", err
	} else if disk.Type != unix.TMPFS_MAGIC || int64(disk.Blocks)*disk.Bsize != diskSize {
		return "", fmt.Errorf("the test's own small disk is not mounted on %s", folder)
	}
	filler := filepath.Join(folder, "filler")
	if err := os.WriteFile(filler, make([]byte, diskSize+1), 0o600); !errors.Is(err, unix.ENOSPC) {
		return "", errors.Join(fmt.Errorf("%s has not filled up", folder), err)
	}
	return filler, nil
}
