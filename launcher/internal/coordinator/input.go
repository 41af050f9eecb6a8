package coordinator

import (
	"slices"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/input"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
)

// inputFor says how the node that runs ranks gets gorun's input.
func (c *coordinator) inputFor(n *node, ranks []int) nodeproto.Input {
	switch {
	case n.Independent || !slices.ContainsFunc(ranks, c.Spec.Output.Reads) || !output.StdinUsable():
		return nodeproto.InputNone
	case n.Local:
		return nodeproto.InputInherited
	}
	return nodeproto.InputRelayed
}

// relayInput begins to send gorun's input to a node that has been told to start.
func (c *coordinator) relayInput(n *node) *input.Sender {
	return input.NewSender(n.peer, func(err error) { c.post(func() { c.abort(syscall.SIGTERM, err) }) })
}

func (t *attempt) inputTaken(size int) {
	if t.input != nil {
		t.input.Taken(size)
	}
}
