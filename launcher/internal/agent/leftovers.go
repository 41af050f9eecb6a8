package agent

import (
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
)

const (
	// linger lets the children of ranks that ended well finish unprompted.
	linger = 100 * time.Millisecond
	// newborn is the age below which a process may have missed a signal to its group, between fork and exec.
	newborn = 100 * time.Millisecond
)

// leftovers ends the processes that outlive their rank.
type leftovers struct {
	*attempt
	// signal and since are the attempt's stop, and sessions is what groups returns.
	signal   syscall.Signal
	since    time.Time
	sessions map[int]bool

	told map[identity]bool
	// begun says that the first round of signals is over.
	begun bool
	watch filterWatch
}

type identity struct {
	pid  int
	name string
}

// awaitLeftovers gives SIGTERM to the processes that outlive their rank, and waits for them until the
// coordinator, which keeps the time, says kill. Filters come last, and are left alone while they have work.
func (t *attempt) awaitLeftovers() {
	l := &leftovers{attempt: t, sessions: t.groups(), told: map[identity]bool{}}
	t.mu.Lock()
	l.signal, l.since = t.stopSignal, t.stopTime
	t.mu.Unlock()
	l.watch.restart()
	patient := time.Now().Add(linger)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		left := process.Descendants(t.reaper.Running()...)
		if len(left) == 0 {
			if left = process.Descendants(t.reaper.Running()...); len(left) == 0 { // see process.Sweep
				return
			}
		}
		var filters, others []process.Info
		readers := t.readers(left)
		for _, info := range left {
			if _, reads := readers[info.PID]; reads {
				filters = append(filters, info)
			} else if !unsettled(info) {
				others = append(others, info)
			}
		}
		killed, hurried := t.killed.Load(), t.hurried.Load()
		switch {
		case killed:
			for _, info := range others {
				info.Signal(syscall.SIGKILL)
			}
		case l.signal != 0 || time.Now().After(patient):
			l.tell(others)
		}
		if len(others) > 0 && !killed || t.heldUp() { // more input may come, or the output is not taken
			l.watch.restart()
		}
		l.tellFilters(filters, readers)
		if killed && len(others) == len(left) || hurried != nil && time.Since(*hurried) > lastWords {
			for _, info := range left {
				info.Signal(syscall.SIGKILL)
			}
			return
		}
		time.Sleep(pause)
	}
}

// unsettled reports whether a process may be a filter that has yet to take its pipe.
func unsettled(info process.Info) bool {
	return info.Forked && info.Running && info.Age() < doubtPatience
}

// tell sends SIGTERM. A process that is saving its work is not signalled twice,
// nor are the helpers that it starts for that.
func (l *leftovers) tell(all []process.Info) {
	for _, info := range all {
		orphan, who := info.Parent == os.Getpid(), identity{info.PID, info.Name}
		wanted := orphan || !l.begun
		if l.sessions[info.Group] {
			_, spared := l.spared.Load(info.PID)
			wanted = orphan && (spared || info.Ignores(l.signal) || info.Age() < time.Since(l.since)+newborn)
		}
		if wanted && !l.told[who] {
			l.told[who] = true
			terminate(info)
		}
	}
	l.begun = true
}

// tellFilters sends SIGTERM to the filters that have had their time. Those
// that read from them get more, since their input ends only then.
func (l *leftovers) tellFilters(filters []process.Info, readers map[int]reading) {
	if len(filters) == 0 {
		return
	}
	over, busy := l.watch.observe(filters, readers, l.sessions, l.spec.Failure.Grace)
	if !over {
		return
	}
	written := outputs(filters...)
	first := slices.DeleteFunc(slices.Clone(filters), func(info process.Info) bool {
		return written[readers[info.PID].pipe]
	})
	if len(first) == 0 { // they form a ring
		first = filters
	}
	if busy {
		l.agent.peer.Send(nodeproto.TypeNote.Frame(fmt.Sprintf(
			"on host %s, %s (pid %d) has outlived its rank and is stopped: if it had output to pass on, raise --grace",
			hostname(), first[0].Name, first[0].PID)))
	}
	for _, info := range first {
		l.notFiltered.Store(readers[info.PID].pipe, true)
		l.told[identity{info.PID, info.Name}] = true
		terminate(info)
	}
	l.watch.restart()
}

func terminate(info process.Info) {
	info.Signal(syscall.SIGTERM)
	info.Signal(syscall.SIGCONT)
}
