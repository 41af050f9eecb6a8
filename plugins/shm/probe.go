package shm

import "github.com/gorun-hpc/gorun/plugins/backend"

// Offered implements backend.Prober.
func (s *session) Offered(handle backend.Comm, peer int, seq uint64) (bool, error) {
	c := s.find(handle)
	if c == nil {
		return false, errUnknownComm
	}
	b := c.batches.take() // which keeps the communicator from being freed
	if b == nil {
		return false, c.peers.Failed()
	}
	defer c.batches.give(b)
	if !c.isNeighbour(peer) {
		return c.mesh.Offered(peer, seq)
	}
	left := c.peers.Left(peer) // what it sent before it left stands
	if c.local.Offered(c.seats[peer].index, seq) {
		return true, nil
	}
	return false, left
}
