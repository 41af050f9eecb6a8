// Package shortcut holds the ways from ccl into gorun's own backends that are shorter
// than Session.Submit, for calls in which its steps would be much of the time.
// ccl and those backends are built together, so this is no part of the contract.
package shortcut

import "github.com/gorun-hpc/gorun/plugins/backend"

// Opener is shm's session.
type Opener interface {
	Lane(backend.Comm) Lane
}

// Lane takes small messages on the host. It serves one operation at a time, and none once its communicator is left.
// A method that returns false has done nothing, and the operation is Submit's.
// Only Collect waits for long. Peers need not use their lanes.
type Lane interface {
	// Announce starts an AllReduce, ReduceScatter, AllGather or Broadcast. data
	// is op's source, or a broadcast's buffer. op's own buffers are not read,
	// and what its kind does not use is 0. The caller unlocks a mutex before
	// Collect, which relies on that as a memory barrier.
	Announce(op *backend.Op, data []byte) bool
	// Collect finishes what Announce has started. For a broadcast, src is empty.
	Collect(op *backend.Op, dst, src []byte) error
	// Send completes a send.
	Send(peer int, seq uint64, t backend.Type, data []byte) bool
	// Receive completes a receive.
	Receive(peer int, seq uint64, t backend.Type, data []byte) bool
}
