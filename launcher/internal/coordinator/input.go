package coordinator

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
)

// inputWindow is how far gorun reads ahead of a rank on another node.
const inputWindow = 256 << 10

// input relays descriptor 0 to a rank on another node.
type input struct {
	chunks   chan []byte // closed at the end of the input
	to       *node
	underWay int
}

// inputFor says how the node that runs ranks gets gorun's input, and begins to relay it if need be.
func (c *coordinator) inputFor(n *node, ranks []int) relay.Input {
	switch {
	case n.Independent || !slices.Contains(ranks, c.Spec.Output.Stdin) || !output.StdinUsable():
		return relay.InputNone
	case n.Local:
		return relay.InputInherited
	}
	if c.input.chunks == nil {
		c.input.chunks = make(chan []byte)
		go readInput(c.input.chunks)
	}
	c.input.to, c.input.underWay = n, 0
	return relay.InputRelayed
}

func readInput(chunks chan<- []byte) {
	defer close(chunks)
	buffer := make([]byte, 64<<10)
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		// After Ctrl-Z and bg, a read would suspend the job.
		if !output.StdinUsable() {
			time.Sleep(200 * time.Millisecond)
			continue
		}
		switch n, err := unix.Read(0, buffer); {
		case n > 0:
			chunks <- slices.Clone(buffer[:n])
		case !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.EAGAIN):
			return
		}
	}
}

// next returns a channel that gives the next chunk for send, if there is room for one.
func (i *input) next() <-chan []byte {
	if i.to == nil || i.underWay >= inputWindow {
		return nil
	}
	return i.chunks
}

func (i *input) send(data []byte) {
	i.to.peer.Pass(wire.Frame{Type: relay.TypeInput, Payload: data}, nil)
	if i.underWay += len(data); len(data) == 0 {
		i.detach()
	}
}

func (i *input) taken(size int) { i.underWay -= size }

func (i *input) detach() { i.to = nil }
