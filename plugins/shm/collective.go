package shm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/tcp"
)

// call is what one collective needs while it runs.
type call struct {
	*comm
	op     *backend.Op
	steps  *intranode.Call
	remote *tcp.Exchange
	// shares and sends are by rank, the other two by index within the node.
	shares, sends, localShares, localSends []intranode.Span
	across
}

func (c *comm) newCall() *call {
	k := &call{comm: c, steps: c.local.NewCall()}
	k.shares, k.sends = make([]intranode.Span, len(c.seats)), make([]intranode.Span, len(c.seats))
	if c.mesh != nil {
		k.remote = c.mesh.NewExchange()
		k.localShares = make([]intranode.Span, len(c.neighbours))
		k.localSends = make([]intranode.Span, len(c.neighbours))
	}
	return k
}

var errTooManyCalls = fmt.Errorf(
	"shm: over %d collectives are in progress at once on one communicator: use fewer streams", intranode.MaxCalls)

// collective runs any operation but a Batch.
func (c *comm) collective(op *backend.Op) error {
	k := c.calls.take()
	if k == nil {
		return c.ended(cmp.Or(c.peers.Failed(), errTooManyCalls))
	}
	err := c.peers.Failed()
	if err == nil {
		k.op = op
		err = c.ended(k.run())
		k.op = nil
	}
	c.calls.give(k)
	return err
}

func (k *call) run() (err error) {
	k.steps.Begin(k.op.Seq, signature(k.op), k.op.Cancel)
	if k.op.Kind == backend.AllToAllV {
		err = k.checkBalance()
	}
	if err == nil && k.mesh == nil {
		err = k.onOneNode()
	} else if err == nil {
		err = k.acrossNodes()
	}
	return k.explain(err)
}

// explain passes on a step's result, and says in what way ranks disagree.
func (k *call) explain(err error) error {
	if err != nil && errors.Is(err, intranode.ErrDisagree) {
		return k.explainDisagreement()
	}
	return err
}

// onOneNode runs a collective as one step, whose first barrier also compares the ranks' arguments.
func (k *call) onOneNode() error {
	op, steps := k.op, k.steps
	dst, src := intranode.BufferOf(&op.Dst), intranode.BufferOf(&op.Src)
	switch op.Kind {
	case backend.AllReduce, backend.Reduce:
		return steps.Reduce(k.kernel(), dst, src)
	case backend.Broadcast:
		return k.broadcastNear(dst, op.Root)
	case backend.AllGather, backend.AllGatherV:
		return steps.Share(dst, src, k.layOut(k.shares, op.Counts), intranode.Everyone)
	case backend.Gather, backend.GatherV:
		return steps.Share(dst, src, k.layOut(k.shares, op.Counts), op.Root)
	case backend.ReduceScatter, backend.ReduceScatterV:
		return steps.Combine(k.kernel(), dst.Data, src, k.layOut(k.shares, op.Counts))
	case backend.Barrier:
		return steps.Meet()
	}
	k.layOutDeal()
	return steps.Deal(dst, src, k.shares, k.sends)
}

func (k *call) kernel() reduce.Kernel { return reduce.Whole(k.op.Type, k.op.Reduction, len(k.seats)) }

// broadcastNear copies data from the neighbour at an index to the others.
func (k *call) broadcastNear(data intranode.Buffer, index int) error {
	var src intranode.Buffer
	if k.neighbours[index] == k.rank {
		src = data
	}
	return k.steps.Share(data, src, k.onlyFrom(index, len(data.Data)), intranode.Everyone)
}

// onlyFrom returns the neighbours' spans in a broadcast.
func (k *call) onlyFrom(index, size int) []intranode.Span {
	spans := k.sends[:len(k.neighbours)]
	clear(spans)
	spans[index].Size = size
	return spans
}

// layOut sets spans to the ranks' shares, end to end. The even kinds ignore counts.
func (k *call) layOut(spans []intranode.Span, counts []int) []intranode.Span {
	offset, element, even := 0, k.op.Type.Size(), !k.op.Kind.Shape().Uneven
	for rank := range spans {
		count := k.op.Count
		if !even {
			count = counts[rank]
		}
		spans[rank] = intranode.Span{Offset: offset, Size: count * element}
		offset += count * element
	}
	return spans
}

// layOutDeal sets k.sends to what each rank gets from this one, and k.shares to the reverse, for a
// scatter or an all-to-all.
func (k *call) layOutDeal() {
	op := k.op
	if op.Kind == backend.AllToAll || op.Kind == backend.AllToAllV {
		k.layOut(k.sends, op.SrcCounts)
		k.layOut(k.shares, op.Counts)
		return
	}
	clear(k.shares)
	k.shares[op.Root].Size = len(op.Dst.Host)
	if k.layOut(k.sends, op.Counts); k.rank != op.Root {
		clear(k.sends)
	}
}
