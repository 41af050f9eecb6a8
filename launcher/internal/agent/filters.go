package agent

// A filter is a process that reads what a rank writes, as tee does after
// `exec > >(tee log)`. It ends by itself once its writers have, and a signal
// before that would lose the lines that it has yet to pass on.

import (
	"maps"
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// idleTimeout is how long a filter whose input has ended may sleep.
	idleTimeout = 5 * time.Second
	// doubtTimeout is how long a process that may as well be a daemon or the
	// rank's real program may go without reading.
	doubtTimeout = time.Second
	// hurriedGrace is how long filters outlive the processes that were killed in a hurry.
	hurriedGrace = 500 * time.Millisecond
	// lastFIFO is the highest descriptor that is searched for a FIFO which a filter has opened by name.
	lastFIFO = 9
)

// reading is a pipe that a process reads, or that its nearest such ancestor does.
type reading struct {
	pipe   process.Pipe
	reader process.Info
	fd     int
}

func (r reading) unread() int { return r.reader.Unread(r.fd) }

// readers finds those among all, parents first, that may be filters.
func (t *attempt) readers(all []process.Info) map[int]reading {
	found := map[int]reading{}
	for _, info := range all {
		if above, ok := found[info.Parent]; ok {
			found[info.PID] = above
		}
		for fd := 0; fd <= lastFIFO; fd++ {
			pipe := info.Pipe(fd)
			_, plain := t.plainPipes.Load(pipe)
			if pipe != (process.Pipe{}) && !plain && (fd == 0 || info.ReadsFIFO(fd)) {
				found[info.PID] = reading{pipe, info, fd}
				break
			}
		}
	}
	return found
}

// outputs returns the pipes that are the stdout or stderr of one of all.
func outputs(all ...process.Info) map[process.Pipe]bool {
	pipes := map[process.Pipe]bool{}
	for _, info := range all {
		pipes[info.Pipe(1)], pipes[info.Pipe(2)] = true, true
	}
	return pipes
}

// signalSparingFilters signals the members of a running rank's process group,
// which are listed parents first. It reports false, and does nothing, if none is to be spared.
func (t *attempt) signalSparingFilters(leader process.Info, members []process.Info, signal syscall.Signal) bool {
	readers := t.readers(members)
	if len(readers) == 0 {
		return false
	}
	// What the rank's own output passes through is a filter for certain.
	certain := outputs(leader)
	for known := 0; known < len(certain); {
		known = len(certain)
		for _, info := range members {
			if r, reads := readers[info.PID]; reads && certain[r.pipe] {
				maps.Copy(certain, outputs(info))
			}
		}
	}
	// The end of another pipeline may be the real program. It is spared unless it expects the signal.
	written, doubtful := outputs(members...), map[process.Pipe]reading{}
	targets := map[int]bool{leader.PID: true}
	for _, info := range members {
		r, reads := readers[info.PID]
		helper := targets[info.Parent] && readers[info.Parent].pipe == r.pipe // of a program that expects the signal
		switch {
		case reads && certain[r.pipe]:
		case reads && !expects(info, signal) && !helper && (written[r.pipe] || r.unread() > 0):
			doubtful[r.pipe] = r
		default:
			targets[info.PID] = true
		}
	}
	for _, info := range members {
		if !targets[info.PID] {
			t.spared.Store(info.PID, true)
		} else if r, reads := readers[info.PID]; reads && doubtful[r.pipe].pipe != r.pipe {
			t.plainPipes.Store(r.pipe, true)
		}
	}
	// Parents go first: a shell that saw its child die before its own signal came would exit without running its trap.
	group := append([]process.Info{leader}, members...)
	for _, info := range group {
		if targets[info.PID] {
			info.Signal(signal)
		}
	}
	for _, info := range group {
		info.Signal(syscall.SIGCONT)
	}
	for _, r := range doubtful {
		go t.signalOnceIdle(r, signal)
	}
	return true
}

// expects reports whether a process has a handler for signal. A subshell has one for SIGINT unasked.
func expects(info process.Info, signal syscall.Signal) bool {
	return info.Handles(signal) && (signal != syscall.SIGINT || info.Handles(syscall.SIGTERM) || !info.Forked)
}

// signalOnceIdle gives spared processes their signal if they outlive their writers and do not read on.
func (t *attempt) signalOnceIdle(r reading, signal syscall.Signal) {
	for lowest, lastRead := math.MaxInt, time.Now(); ; time.Sleep(doubtTimeout / 10) {
		all := process.Descendants()
		readers, writing := t.readers(all), false
		spared := slices.DeleteFunc(all, func(info process.Info) bool {
			other := readers[info.PID].pipe != r.pipe
			writing = writing || other && outputs(info)[r.pipe]
			return other
		})
		if len(spared) == 0 {
			return
		}
		switch unread := readers[spared[0].PID].unread(); {
		case writing || t.heldUp():
			lowest, lastRead = math.MaxInt, time.Now()
		case unread < lowest:
			lowest, lastRead = unread, time.Now()
		case time.Since(lastRead) > doubtTimeout:
			t.plainPipes.Store(r.pipe, true)
			for _, info := range spared {
				if !expects(info, signal) {
					info.Signal(signal)
				}
			}
			return
		}
	}
}

// heldUp reports whether filters start still through no fault of theirs.
func (t *attempt) heldUp() bool {
	return t.suspended.Load() || t.agent.windows[0].Full() || t.agent.windows[1].Full()
}
