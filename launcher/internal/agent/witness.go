package agent

import (
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// sameSignal is how far apart Slurm's signal to this node and gorun's copy of it may be, and still count as one.
	sameSignal = time.Second
	// stopPatience takes its place for the wait before SIGTERM, which every job that fails pays.
	stopPatience = 250 * time.Millisecond
)

// witness tells whether Slurm has signalled the ranks itself. By the site's settings
// (proctrack/linuxproc, SignalChildrenProcesses) it signals all of a step's processes, or only its tasks.
// So an idle child stands among the ranks, and the signal that kills it has reached them too.
// The agent cannot be its own witness, since a user's pkill finds it and not the ranks.
type witness struct {
	reaper *process.Reaper

	mu   sync.Mutex
	last process.Exit
}

// startWitness returns nil outside a step. The sweep at the attempt's end removes the child.
func startWitness(reaper *process.Reaper) *witness {
	if os.Getenv("SLURM_STEP_ID") == "" {
		return nil
	}
	w := &witness{reaper: reaper}
	w.stand()
	return w
}

// stand starts the child. Where that fails, as in a container without a shell, every signal is passed on.
func (w *witness) stand() {
	input, held, err := os.Pipe()
	if err != nil {
		return
	}
	defer input.Close()
	child, err := process.Start(process.Command{
		Path: "/bin/sh", Args: []string{"sh", "-c", "read witness"}, Env: []string{}, Files: []*os.File{input},
		Reaper: w.reaper,
	})
	go func() {
		defer held.Close()
		if err != nil {
			return
		}
		exit := child.Wait()
		w.mu.Lock()
		w.last = exit
		w.mu.Unlock()
		if signal := exit.Status.Signal(); signal == syscall.SIGUSR1 || signal == syscall.SIGUSR2 {
			w.stand()
		}
	}()
}

// saw reports whether the ranks have just had a signal from Slurm, or get it within patience.
func (w *witness) saw(signal syscall.Signal, patience time.Duration) bool {
	if w == nil {
		return false
	}
	for asked := time.Now(); time.Since(asked) < patience; time.Sleep(10 * time.Millisecond) {
		w.mu.Lock()
		last := w.last
		w.mu.Unlock()
		if last.Status.Signal() == signal && asked.Sub(last.Time) < sameSignal {
			return true
		}
	}
	return false
}

// forwardOnce passes on a signal that the ranks have not had.
func (t *attempt) forwardOnce(signal syscall.Signal) {
	if t.witness == nil {
		t.forward(signal)
		return
	}
	go func() {
		if !t.witness.saw(signal, sameSignal) {
			t.forward(signal)
		}
	}()
}
