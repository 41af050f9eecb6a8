package agent

// These are the signals after which the job goes on.

import (
	"syscall"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
)

// forward passes on a signal that the ranks have not had.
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
