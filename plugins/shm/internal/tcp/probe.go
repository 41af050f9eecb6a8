package tcp

import (
	"fmt"
	"slices"
)

// Offered reports whether a frame has come of rank's transfer with that number, which no receive awaits.
func (m *Mesh) Offered(rank int, seq uint64) (bool, error) {
	// A link is in place before its sender can go on to leave, so look in this order.
	left := m.peers.Left(rank)
	in, wanted := &m.link(rank).in, key{transfer, seq}
	in.mu.Lock()
	// A link is read only while a receive waits. This one matches no frame.
	listener := &message{}
	in.waiting = append(in.waiting, listener)
	anyForOther := false
	for moved := in.fd != noSocket; moved && in.early[wanted] == nil; {
		var forOther bool
		moved, forOther = in.read(listener)
		anyForOther = anyForOther || forOther
	}
	in.waiting = slices.DeleteFunc(in.waiting, func(other *message) bool { return other == listener })
	found, absent, broken := in.early[wanted] != nil, in.fd == noSocket, in.err
	in.mu.Unlock()
	if anyForOther {
		m.Wake()
	}
	switch {
	case found:
		return true, nil
	case left != nil && (absent || broken != nil):
		return false, left
	case broken != nil:
		return false, fmt.Errorf("the link with %s has ended: %w", m.peers.Name(rank), broken)
	}
	return false, nil
}
