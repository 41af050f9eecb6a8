package agent

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
)

// servicesTimeout lets the PMIx server of an abandoned attempt remove its folder.
const servicesTimeout = 500 * time.Millisecond

// stop signals each rank's process group, but for its filters. Only the first call counts, and SIGKILL.
func (t *attempt) stop(signal syscall.Signal) {
	delivered := signal == syscall.SIGTERM && t.canary.saw(signal, stopWait)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopSignal == 0 {
		// A rank may take long to die, as when it dumps core. That is its own doing.
		for _, r := range t.ranks {
			if r.process != nil && r.process.Signal(0) {
				info, _ := process.Inspect(r.process.PID)
				r.stopped = !info.Dying
			}
		}
	} else if signal != syscall.SIGKILL {
		return
	}
	t.stopSignal, t.stopTime = signal, time.Now()
	members := map[int][]process.Info{}
	for _, info := range process.Descendants() {
		if info.PID != info.Group {
			members[info.Group] = append(members[info.Group], info)
		}
	}
	for _, r := range t.ranks {
		if r.process == nil || !r.process.Signal(0) {
			continue
		}
		leader := process.Info{PID: r.process.PID}
		if delivered || t.signalSparingFilters(leader, members[leader.PID], signal) {
			r.signalled = true
		} else if r.process.SignalGroup(signal) {
			r.signalled = true
			r.process.SignalGroup(syscall.SIGCONT) // a stopped process would not see the signal
		}
	}
}

// kill ends the ranks at once. Their children follow in wrapUp.
func (t *attempt) kill(hurried bool) {
	t.stop(syscall.SIGKILL)
	t.killed.Store(true)
	if hurried {
		t.hurried.CompareAndSwap(nil, new(time.Now()))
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

// wrapUp removes all that is left of an attempt whose ranks have ended.
func (t *attempt) wrapUp() {
	t.starting.Wait()
	t.spawning.Wait()
	t.ordering.Wait()
	standbys := t.agent.standbys.Seal()
	t.awaitLeftovers()
	if t.store != nil {
		t.store.Close() // frees the port for the next attempt, or for the nodes to meet on
	}
	t.closeServices()
	t.preparing.Wait() // or its answer could reach the next attempt
	if left := process.Sweep(killTimeout, standbys...); len(left) > 0 {
		t.agent.note("%s", describeUnkillable(left))
	}
	t.releaseReaper()
	if t.input != nil {
		t.input.Close()
	}
	for _, r := range t.ranks {
		_ = r.keyboard.Close() // most have none
	}
	if t.collector != nil {
		t.collector.Close()
	}
	t.agent.noteWritten()
	t.agent.peer.Send(nodeproto.TypeDone.Frame(nodeproto.Done{Remains: t.postMortems()}))
}

// abandon kills the ranks of an attempt whose coordinator has gone, and removes its files. The caller sweeps.
func (t *attempt) abandon() {
	t.kill(true)
	t.starting.Wait()
	t.spawning.Wait()
	t.ordering.Wait()
	t.agent.standbys.Seal()
	closed := make(chan struct{})
	go func() { t.closeServices(); close(closed) }()
	select {
	case <-closed:
	case <-time.After(servicesTimeout):
	}
	for _, r := range t.ranks {
		r.removeScratch()
	}
}

func (t *attempt) closeServices() {
	if t.services != nil {
		t.closingServices.Do(t.services.Close)
	}
}

func describeUnkillable(left []process.Info) string {
	const maxNamed = 8
	var names []string
	for _, info := range left[:min(len(left), maxNamed)] {
		names = append(names, fmt.Sprintf("%s (pid %d)", info.Name, info.PID))
	}
	return fmt.Sprintf("on host %s, SIGKILL has not ended %s: "+
		"they wait in a driver or a file system, or belong to another user", hostname(), strings.Join(names, ", "))
}

// forward passes on a signal after which the job goes on, unless the ranks have had it.
func (t *attempt) forward(signal syscall.Signal) {
	if t.canary == nil {
		t.signalHandlers(signal)
		return
	}
	go func() {
		if !t.canary.saw(signal, sameSignal) {
			t.signalHandlers(signal)
		}
	}()
}

// signalHandlers signals each rank, and those in its process group that handle the
// signal. It thus passes a wrapper script, and kills no helper that does not expect it.
func (t *attempt) signalHandlers(signal syscall.Signal) {
	t.starting.Wait()
	groups := t.groups()
	for _, info := range process.Descendants() {
		if _, ofRank := groups[info.Group]; ofRank && (info.PID == info.Group || info.Handles(signal)) {
			info.Signal(signal)
		}
	}
}

// suspend stops or continues all that the agent has below it.
func (t *attempt) suspend(on bool) {
	t.starting.Wait()
	t.spawning.Wait()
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
	for _, info := range process.Descendants() {
		info.Signal(signal)
	}
	t.suspended.Store(on)
	if t.services != nil {
		t.services.Suspend(on)
	}
}

func (t *attempt) resize(display output.Display) {
	if t.collector != nil {
		t.collector.Resize(display)
		t.signalHandlers(syscall.SIGWINCH)
	}
}
