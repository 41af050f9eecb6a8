package ccl

import "github.com/gorun-hpc/gorun/plugins/backend"

// Probe reports whether peer has started a send from host memory for which this rank has started no receive.
// It never waits. It fails if peer has left without such a send, which does not abort the communicator.
func (c *Comm) Probe(peer int) (bool, error) {
	found, err := c.probe(peer)
	return found, c.world.describe("probe", err)
}

func (c *Comm) probe(peer int) (bool, error) {
	w := c.world
	if peer < 0 || peer >= c.Size() {
		return false, invalidf("rank %d is not one of the %d ranks", peer, c.Size())
	}
	prober, able := w.host.session.(backend.Prober)
	if !able || w.chosen != w.host && w.chosen.HostMemory {
		return false, refusedf(
			"it needs host memory to go to shm, inside the rank: choose another backend or placement")
	}
	if err := c.acquire(); err != nil {
		return false, err
	}
	defer c.release()
	if err := c.Err(); err != nil {
		return false, err
	}
	w.mu.Lock()
	next := c.hostChannel.received[peer]
	w.mu.Unlock()
	return prober.Offered(c.hostChannel.handle, peer, next)
}
