package coordinator

import (
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
)

// sameSignal is the time within which one signal at several nodes, as a scheduler sends it, counts once.
const sameSignal = time.Second

// forwarded is a signal that was passed on. from is nil for this process.
type forwarded struct {
	signal syscall.Signal
	from   *node
	at     time.Time
}

func (c *coordinator) signalled(action signals.Action, signal syscall.Signal) {
	t := c.attempt
	if t.inspecting && (action == signals.Stop || action == signals.Kill) {
		c.signalRanks(signal)
	}
	switch action {
	case signals.Stop:
		c.hurry(signal, signals.Error(signal))
		if signal == syscall.SIGINT {
			c.alarms.set(time.Second, func() {
				if !t.killed {
					c.Log.Warn().Msgf("waiting up to %v for the job to end (--grace); interrupt again to kill it",
						c.Spec.Failure.Grace)
				}
			})
		}
	case signals.Kill:
		c.hurry(signal, signals.Error(signal))
		c.kill()
	case signals.Forward:
		c.forward(nil, signal)
	case signals.Resize:
		t.broadcast(nodeproto.TypeResize.Frame(c.Console.Display()))
	case signals.Suspend:
		c.setSuspended(true)
		began := time.Now()
		c.Signals.Sleep()
		c.alarms.postpone(time.Since(began))
		c.setSuspended(false)
	}
}

func (c *coordinator) forward(from *node, signal syscall.Signal) {
	if last := c.lastForward; last.signal == signal && last.from != from && time.Since(last.at) < sameSignal {
		return
	}
	c.lastForward = forwarded{signal, from, time.Now()}
	c.attempt.broadcast(nodeproto.TypeForward.Frame(signal))
}

// setSuspended returns once the nodes have been told.
func (c *coordinator) setSuspended(on bool) {
	if center := c.center.Load(); center != nil {
		center.Suspend(on)
	}
	c.attempt.broadcast(nodeproto.TypeSuspend.Frame(on))
	var told sync.WaitGroup
	for _, n := range c.nodes {
		n.peer.Asleep(on)
		told.Go(n.peer.Flush)
	}
	told.Wait()
}
