package service

// The process that calls MPI_Init may lie below its rank, and end unnoticed. Its
// connection does not tell, since its parent or its children may hold that open.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// programEnd returns what to call, without the lock, when the rank's current program ends. It needs the lock.
func (n *Node) programEnd(rank int) func() {
	finalizes := n.mpi.finalizes[rank]
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.mpi.finalizes[rank] == finalizes {
			n.tell(linkMPI, agentapi.MPIEvent{Rank: rank, Kind: agentapi.MPILost})
		}
	}
}

// watchPortClient watches the program that has just come to one of the ports from a rank. It needs the lock.
func (n *Node) watchPortClient(rank int) {
	ended, rankPID := n.programEnd(rank), n.ranks[rank].pid
	n.tasks.Go(func() {
		if pid := n.findPortClient(rankPID); pid != 0 && pid != rankPID {
			n.whenGone(pid, ended)
		}
	})
}

// findPortClient returns the first process from pid downwards that is connected to one of the ports, or 0.
func (n *Node) findPortClient(pid int) int {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // it may be closed by now
		if _, admitted := n.mpi.admitted.Load(target); admitted {
			return pid
		}
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, thread := range threads {
		children, _ := os.ReadFile(thread) // it may have ended
		for word := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(word)
			if found := n.findPortClient(child); found != 0 {
				return found
			}
		}
	}
	return 0
}

// whenGone calls gone once a process has ended, unless the node closes first or Linux is older than 5.3.
func (n *Node) whenGone(pid int, gone func()) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		gone()
	}
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on a new descriptor
	process := os.NewFile(uintptr(fd), "pidfd")
	n.tasks.Go(func() {
		defer process.Close()
		defer n.closeWithNode(process)()
		ended := func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		}
		if raw, err := process.SyscallConn(); err == nil && raw.Read(ended) == nil {
			gone()
		}
	})
}
