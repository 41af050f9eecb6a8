package backend

// Shortcutter is an optional interface of a synchronous session that takes host
// memory. gorun uses it in rank placement, for blocking calls.
type Shortcutter interface {
	// Shortcut is called once for each communicator.
	Shortcut(Comm) Shortcut
}

// Shortcut takes small messages on one communicator, for which the steps of Submit would be
// much of the time. It serves one operation at a time, and peers need not use theirs.
// A method that returns false has done nothing, and gorun then calls Submit.
type Shortcut interface {
	// Announce starts an AllReduce, ReduceScatter, AllGather or Broadcast, and must not wait.
	// data is the source, or a broadcast's buffer. op has no buffers, and what its kind does not
	// use is 0. gorun does its bookkeeping while the data travels, and then calls Collect.
	Announce(op *Op, data []byte) bool
	// Collect finishes what Announce has started. For a broadcast, src is empty.
	Collect(op *Op, dst, src []byte) error
	// Send completes a send, and must not wait.
	Send(peer int, seq uint64, t Type, data []byte) bool
	// Receive completes a receive whose data is there or comes at once.
	Receive(peer int, seq uint64, t Type, data []byte) bool
}
