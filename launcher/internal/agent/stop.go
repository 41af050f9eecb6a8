package agent

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/procs"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
)

const (
	// linger lets the children of ranks that ended well, such as a tee, finish unprompted.
	linger = 100 * time.Millisecond
	// newborn is the age below which a process may have missed a signal to its group, between fork and exec.
	newborn = 100 * time.Millisecond
	// hubPatience lets the PMIx server of an abandoned attempt remove its folder.
	hubPatience = 500 * time.Millisecond
)

// stop signals each rank's process group. Only the first call counts, and SIGKILL.
func (t *attempt) stop(signal syscall.Signal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopSignal == 0 {
		// A rank may take long to die, as when it dumps core. That is its own doing.
		for _, r := range t.ranks {
			if r.process != nil && r.process.Signal(0) {
				info, _ := procs.Inspect(r.process.PID)
				r.stopped = !info.Dying
			}
		}
	} else if signal != syscall.SIGKILL {
		return
	}
	t.stopSignal, t.stopTime = signal, time.Now()
	for _, r := range t.ranks {
		if r.process != nil && r.process.SignalGroup(signal) {
			r.signalled = true
			r.process.SignalGroup(syscall.SIGCONT) // a stopped process would not see the signal
		}
	}
}

// kill ends the ranks at once. Their children follow in wrapUp.
func (t *attempt) kill() {
	t.stop(syscall.SIGKILL)
	select {
	case <-t.killed:
	default:
		close(t.killed)
	}
}

// groups maps the ranks' process groups to whether they have got the stop signal.
func (t *attempt) groups() map[int]bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	groups := map[int]bool{}
	for _, r := range t.ranks {
		if r.process != nil {
			groups[r.process.PID] = r.signalled
		}
	}
	return groups
}

// forward signals each rank, and those in its process group that handle the
// signal. It thus passes a wrapper script, and kills no helper that does not expect it.
func (t *attempt) forward(signal syscall.Signal) {
	t.starting.Wait()
	groups := t.groups()
	for _, info := range procs.Descendants() {
		if _, ofRank := groups[info.Group]; ofRank && (info.PID == info.Group || info.Handles(signal)) {
			info.Signal(signal)
		}
	}
}

// suspend stops or continues all that the agent has below it.
func (t *attempt) suspend(on bool) {
	t.starting.Wait()
	signal := syscall.SIGCONT
	if on {
		signal = syscall.SIGSTOP
		t.suspended.Store(true)
	}
	for _, r := range t.ranks {
		if r.process != nil {
			r.process.SignalGroup(signal)
		}
	}
	for _, info := range procs.Descendants() {
		info.Signal(signal)
	}
	t.suspended.Store(on)
	if t.hub != nil {
		t.hub.Suspend(on)
	}
}

func (t *attempt) resize(display output.Display) {
	if t.collector != nil {
		t.collector.Resize(display)
		t.forward(syscall.SIGWINCH)
	}
}

// wrapUp removes all that is left of an attempt whose ranks have ended.
func (t *attempt) wrapUp() {
	t.starting.Wait()
	t.awaitLeftovers()
	t.closeHub()
	if left := procs.Sweep(killPatience); len(left) > 0 {
		t.agent.peer.Send(relay.TypeNote, describeUnkillable(left))
	}
	t.input.Put(nil)
	if t.collector != nil {
		t.collector.Close()
	}
	t.agent.peer.Send(relay.TypeDone, relay.Done{Remains: t.remains()})
}

// awaitLeftovers gives SIGTERM to the processes that outlive their rank, and
// waits for them until the coordinator, which keeps the time, says kill. A process
// that is saving its work is not signalled twice, nor are the helpers that it starts for that.
func (t *attempt) awaitLeftovers() {
	t.mu.Lock()
	stopSignal, stopTime := t.stopSignal, t.stopTime
	t.mu.Unlock()
	type identity struct {
		pid  int
		name string
	}
	told, signalled := map[identity]bool{}, t.groups()
	patient := time.Now().Add(linger)
	for pause, first := time.Millisecond, true; ; pause = min(2*pause, 25*time.Millisecond) {
		left := procs.Descendants(procs.Started()...)
		if len(left) == 0 {
			if left = procs.Descendants(procs.Started()...); len(left) == 0 { // see procs.Sweep
				return
			}
		}
		if stopSignal != 0 || time.Now().After(patient) {
			for _, info := range left {
				orphan, who := info.Parent == os.Getpid(), identity{info.PID, info.Name}
				wanted := orphan || first
				if signalled[info.Group] {
					wanted = orphan && (info.Ignores(stopSignal) || info.Age() < time.Since(stopTime)+newborn)
				}
				if wanted && !told[who] {
					told[who] = true
					info.Signal(syscall.SIGTERM)
					info.Signal(syscall.SIGCONT)
				}
			}
			first = false
		}
		select {
		case <-t.killed:
			for _, info := range left {
				info.Signal(syscall.SIGKILL)
			}
			return
		case <-time.After(pause):
		}
	}
}

// abandon kills the ranks of an attempt whose coordinator has gone, and removes its files. The caller sweeps.
func (t *attempt) abandon() {
	t.kill()
	t.starting.Wait()
	closed := make(chan struct{})
	go func() { t.closeHub(); close(closed) }()
	select {
	case <-closed:
	case <-time.After(hubPatience):
	}
	for _, r := range t.ranks {
		r.removeScratch()
	}
}

func (t *attempt) closeHub() {
	if t.hub != nil {
		t.closingHub.Do(t.hub.Close)
	}
}

func describeUnkillable(left []procs.Info) string {
	const maxNamed = 8
	var names []string
	for _, info := range left[:min(len(left), maxNamed)] {
		names = append(names, fmt.Sprintf("%s (pid %d)", info.Name, info.PID))
	}
	return fmt.Sprintf("on host %s, SIGKILL has not ended %s: they wait in a driver or a file system, or belong to another user",
		hostname(), strings.Join(names, ", "))
}
