package agent

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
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

// identity changes when a process executes another program, which then gets a signal of its own.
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
	lingerEnd := time.Now().Add(linger)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		left := process.Descendants(t.reaper.Running()...)
		if len(left) == 0 { // only two empty walks in a row count, as in process.Sweep
			left = process.Descendants(t.reaper.Running()...)
		}
		if len(left) == 0 {
			return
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
			process.Kill(others)
		case l.signal != 0 || time.Now().After(lingerEnd):
			l.tell(others)
		}
		if len(others) > 0 && !killed || t.heldUp() { // more input may come, or the output is not taken
			l.watch.restart()
		}
		l.tellFilters(filters, readers)
		if killed && len(others) == len(left) || hurried != nil && time.Since(*hurried) > hurriedGrace {
			process.Kill(left)
			return
		}
		time.Sleep(pause)
	}
}

// unsettled reports whether a process may be a filter that has yet to take its pipe.
func unsettled(info process.Info) bool {
	return info.Forked && info.Running && info.Age() < doubtTimeout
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
		l.agent.note("on host %s, %s (pid %d) has outlived its rank and is stopped: "+
			"if it had output to pass on, raise --grace", hostname(), first[0].Name, first[0].PID)
	}
	for _, info := range first {
		l.plainPipes.Store(readers[info.PID].pipe, true)
		l.told[identity{info.PID, info.Name}] = true
		terminate(info)
	}
	l.watch.restart()
}

func terminate(info process.Info) {
	info.Signal(syscall.SIGTERM)
	info.Signal(syscall.SIGCONT)
}

// filterWatch follows the filters that have outlived the node's ranks.
type filterWatch struct {
	// lowest is the least that each pipe has held. Only a fall below it is progress, so that progress ends.
	lowest   map[process.Pipe]int
	activity uint64
	// lastRead and lastActive are when any filter was last seen to read, and to have work.
	lastRead, lastActive time.Time
}

// restart begins the filters' time anew.
func (w *filterWatch) restart() {
	w.lowest, w.lastRead, w.lastActive = map[process.Pipe]int{}, time.Now(), time.Now()
}

// observe reports whether the filters have had their time, and whether they were still at work then.
// One that has left its rank's session, as daemons do, shows work only by reading.
func (w *filterWatch) observe(
	filters []process.Info, readers map[int]reading, sessions map[int]bool, grace time.Duration,
) (over, busy bool) {
	now, timeout, activity := time.Now(), doubtTimeout, uint64(0)
	for _, info := range filters {
		r := readers[info.PID]
		unread := r.unread()
		if lowest, seen := w.lowest[r.pipe]; !seen || unread < lowest {
			w.lowest[r.pipe] = unread
			if seen {
				w.lastRead, w.lastActive = now, now
			}
		}
		if _, ofRank := sessions[info.Session]; ofRank {
			timeout, activity = idleTimeout, activity+info.Activity()
			if unread > 0 {
				w.lastActive = now
			}
		}
	}
	if activity != w.activity {
		w.activity, w.lastActive = activity, now
	}
	busy = now.Sub(w.lastActive) < timeout
	return !busy || now.Sub(w.lastRead) > max(grace, 2*idleTimeout), busy
}
