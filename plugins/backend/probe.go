package backend

// Prober is an optional interface of a synchronous session that takes host memory. gorun uses it in rank placement.
type Prober interface {
	// Offered reports whether peer has started its send with that sequence number, and must not wait. It fails if
	// that send can never come. A failure leaves the communicator as it is.
	Offered(comm Comm, peer int, seq uint64) (bool, error)
}
