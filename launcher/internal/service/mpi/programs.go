package mpi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// programs tells the job server when MPI programs start and end. The process that calls MPI_Init may lie below its
// rank, and end unnoticed. Its connection does not tell, since its parent or its children may hold that open.
type programs struct {
	node  *service.Node
	ports *ports

	mu sync.Mutex
	// finalizes counts each rank's calls of MPI_Finalize.
	finalizes map[int]int
}

func (p *programs) finalized(rank *service.Rank) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.finalizes[rank.Number]
}

// abort ends the job, and calls known once the coordinator has the news. A rank that ended sooner could make
// a peer on another node fail, and be heard, first.
func (p *programs) abort(rank *service.Rank, code int, known func()) {
	failure := service.Failure{Rank: rank.Number, Code: code & 0xff}
	if failure.Code == 0 && code != 0 {
		failure.Code = 1 // a failure must not turn into success
	}
	failure.Message = fmt.Sprintf("%s called MPI_Abort with code %d", rank.Name(), code)
	p.node.Ask(service.TypeFail.Frame(failure), nil, func(service.Answer) { known() })
}

// report handles the other kinds of agentapi.MPIEvent.
func (p *programs) report(rank *service.Rank, kind string) {
	switch kind {
	case agentapi.MPIInit:
		defer p.watchPortClient(rank) // so that its end is reported after its start
	case agentapi.MPIFinalize:
		p.mu.Lock()
		p.finalizes[rank.Number]++
		p.mu.Unlock()
	}
	p.node.Tell(service.TypeMPI.Frame(agentapi.MPIEvent{Rank: rank.Number, Kind: kind}))
}

// endOf returns what to call when the rank's current program ends.
func (p *programs) endOf(rank *service.Rank) func() {
	finalizes := p.finalized(rank)
	return func() {
		if p.finalized(rank) == finalizes {
			p.report(rank, agentapi.MPILost)
		}
	}
}

// watchPortClient watches the program that has just come to one of the ports from a rank.
func (p *programs) watchPortClient(rank *service.Rank) {
	ended, rankPID := p.endOf(rank), int(rank.PID.Load())
	p.node.Tasks.Go(func() {
		if pid := p.findPortClient(rankPID); pid != 0 && pid != rankPID {
			p.whenGone(pid, ended)
		}
	})
}

// findPortClient returns the first process from pid downwards that is connected to one of the ports, or 0.
func (p *programs) findPortClient(pid int) int {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor) // it may be closed by now
		if _, admitted := p.ports.admitted.Load(target); admitted {
			return pid
		}
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, thread := range threads {
		children, _ := os.ReadFile(thread) // it may have ended
		for word := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(word)
			if found := p.findPortClient(child); found != 0 {
				return found
			}
		}
	}
	return 0
}

// whenGone calls gone once a process has ended, unless the node closes first or Linux is older than 5.3.
func (p *programs) whenGone(pid int, gone func()) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		gone()
	}
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true) // cannot fail on a new descriptor
	process := os.NewFile(uintptr(fd), "pidfd")
	p.node.Tasks.Go(func() {
		defer process.Close()
		defer p.node.CloseAtEnd(process)()
		ended := func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		}
		if raw, err := process.SyscallConn(); err == nil && raw.Read(ended) == nil {
			gone()
		}
	})
}
