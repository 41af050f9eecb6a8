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
	// stopWait takes its place for the wait before SIGTERM, which every job that fails pays.
	stopWait = 250 * time.Millisecond
)

// canary tells whether Slurm has signalled the ranks itself. By the site's settings
// (proctrack/linuxproc, SignalChildrenProcesses) it signals all of a step's processes, or only its tasks.
// So an idle child runs among the ranks, and the signal that kills it has reached them too.
// The agent cannot be its own canary, since a user's pkill finds it and not the ranks.
type canary struct {
	reaper *process.Reaper

	mu   sync.Mutex
	last process.Exit
}

// startCanary returns nil outside a step. The sweep at the attempt's end removes the child.
func startCanary(reaper *process.Reaper) *canary {
	if os.Getenv("SLURM_STEP_ID") == "" {
		return nil
	}
	c := &canary{reaper: reaper}
	c.start()
	return c
}

// start starts the child. Where that fails, as in a container without a shell, every signal is passed on.
func (c *canary) start() {
	input, held, err := os.Pipe()
	if err != nil {
		return
	}
	defer input.Close()
	child, err := process.Start(process.Command{
		Path: "/bin/sh", Args: []string{"sh", "-c", "read canary"}, Env: []string{}, Files: []*os.File{input},
		Reaper: c.reaper,
	})
	go func() {
		defer held.Close()
		if err != nil {
			return
		}
		exit := child.Wait()
		c.mu.Lock()
		c.last = exit
		c.mu.Unlock()
		if signal := exit.Status.Signal(); signal == syscall.SIGUSR1 || signal == syscall.SIGUSR2 {
			c.start()
		}
	}()
}

// saw reports whether the ranks have just had a signal from Slurm, or get it within timeout.
func (c *canary) saw(signal syscall.Signal, timeout time.Duration) bool {
	if c == nil {
		return false
	}
	for asked := time.Now(); time.Since(asked) < timeout; time.Sleep(10 * time.Millisecond) {
		c.mu.Lock()
		last := c.last
		c.mu.Unlock()
		if last.Status.Signal() == signal && asked.Sub(last.Time) < sameSignal {
			return true
		}
	}
	return false
}
