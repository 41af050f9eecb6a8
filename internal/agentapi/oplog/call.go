package oplog

import (
	"fmt"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Call describes the arguments, as in "allreduce(1024 float32, sum)".
func (r Record) Call() string {
	data := fmt.Sprintf("%d %v", r.Count, r.Type)
	switch {
	case r.Kind == backend.Barrier:
		return "barrier"
	case r.Kind == backend.Batch && r.Send:
		return fmt.Sprintf("send(%s, to rank %d)", data, r.Peer)
	case r.Kind == backend.Batch:
		return fmt.Sprintf("recv(%s, from rank %d)", data, r.Peer)
	case r.Kind == backend.AllToAllV:
		data = r.Type.String()
	}
	if r.Kind.Reduces() {
		data += ", " + r.Reduction.String()
	}
	if r.Peer >= 0 {
		data += fmt.Sprintf(", root rank %d", r.Peer)
	}
	return fmt.Sprintf("%v(%s)", r.Kind, data)
}

// Agrees reports whether two ranks' records of one operation have arguments that fit.
func (r Record) Agrees(other Record) bool {
	switch {
	case r.Kind != other.Kind:
		return false
	case r.Kind == backend.Barrier:
		return true
	case r.Count != other.Count, r.Type != other.Type:
		return false
	}
	return r.Kind == backend.Batch || r.Peer == other.Peer && (!r.Kind.Reduces() || r.Reduction == other.Reduction)
}
