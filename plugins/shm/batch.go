package shm

import (
	"cmp"

	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/tcp"
)

// batch is what one Batch needs while it runs.
type batch struct {
	near       intranode.Batch
	remote     *tcp.Exchange
	remoteDone chan error
}

func (c *comm) newBatch() *batch {
	b := &batch{near: intranode.Batch{Group: c.local}}
	if c.mesh != nil {
		b.remote, b.remoteDone = c.mesh.NewExchange(), make(chan error, 1)
	}
	return b
}

// batch runs a Batch.
func (c *comm) batch(op *backend.Op) error {
	for i := range op.Transfers {
		if op.Transfers[i].Buffer.Space == backend.DeviceMemory {
			return errDeviceBuffer
		}
	}
	b := c.batches.take()
	err := c.peers.Failed()
	if b == nil {
		return err // only a closed communicator has none
	}
	if err == nil {
		err = c.ended(c.transfer(b, op.Transfers, op.Cancel))
	}
	c.batches.give(b)
	return err
}

func (c *comm) transfer(b *batch, transfers []backend.Transfer, cancel <-chan struct{}) error {
	near := 0
	for i := range transfers {
		if t := &transfers[i]; c.isNeighbour(t.Peer) {
			b.near.Add(t, c.seats[t.Peer].index)
			near++
		} else {
			b.remote.Add(t)
		}
	}
	switch near {
	case len(transfers):
		return b.near.Run(cancel)
	case 0:
		return b.remote.Run(cancel)
	}
	// No one wait covers both shared memory and sockets.
	go func() { b.remoteDone <- b.remote.Run(cancel) }()
	return cmp.Or(c.ended(b.near.Run(cancel)), <-b.remoteDone)
}
