package shm

// Between nodes, every collective starts with an agreement. The ranks of each
// node meet; the first rank of each, its leader, gathers a record from every
// node in log2(nodes) rounds (Bruck's allgather); and the ranks meet again to
// learn the outcome. A small collective's data rides in the records.

import (
	"encoding/binary"
	"errors"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/tcp"
)

const (
	// A record holds the signature, a word that is not zero once its node knows of a disagreement, and the data.
	recordHeader = 16
	// smallLimit bounds the data in all nodes' records together. Each message so fits one frame.
	smallLimit = 128 << 10
)

func (k *call) isSmall(size int) bool { return size*len(k.nodes) <= smallLimit }

func (k *call) isLeader() bool { return k.rank == k.neighbours[0] }

// records holds one record for each node, starting with this node's and going round.
type records struct {
	memory         []byte
	stride, length int
}

func (r records) at(position int) []byte { return r.memory[position*r.stride:][:recordHeader+r.length] }

// newRecords returns room for records with length bytes of data. Only a leader's have any.
func (k *call) newRecords(length int) records {
	if !k.isLeader() {
		length = 0
	}
	stride := recordHeader + (length+7)&^7
	return records{k.partials.take(stride * len(k.nodes)), stride, length}
}

// dataOf returns the data in a node's record.
func (k *call) dataOf(r records, node int) []byte {
	return r.at((node - k.home + len(k.nodes)) % len(k.nodes))[recordHeader:]
}

// agree takes the result of the node's first step, and has the leader fill in
// the other nodes' records. If any two ranks disagree, it makes the next step fail on all.
func (k *call) agree(met error, r records) error {
	if met != nil && !errors.Is(met, intranode.ErrDisagree) {
		return met
	}
	if !k.isLeader() {
		return nil
	}
	own, nodes, disagree := r.at(0), len(k.nodes), met != nil
	binary.LittleEndian.PutUint64(own, k.steps.Signature)
	for distance := 1; distance < nodes; distance *= 2 {
		clear(own[8:recordHeader])
		if disagree {
			own[8] = 1
		}
		count := min(distance, nodes-distance)
		k.remote.Send(k.nodes[(k.home-distance+nodes)%nodes][0], k.op.Seq, r.memory[:count*r.stride])
		k.remote.Receive(k.nodes[(k.home+distance)%nodes][0], k.op.Seq, r.memory[distance*r.stride:][:count*r.stride])
		err := k.remote.Run(k.op.Cancel)
		if err != nil && !errors.Is(err, tcp.ErrMisfit) {
			return err
		}
		// The sender's own record speaks for those behind it, which it has compared.
		theirs := r.at(distance)
		disagree = disagree || err != nil || binary.LittleEndian.Uint64(theirs) != k.steps.Signature || theirs[8] != 0
	}
	switch {
	case disagree && len(k.neighbours) == 1:
		return intranode.ErrDisagree
	case met == nil && disagree:
		// The neighbours all have the old signature. If they had not, they would go on disagreeing anyway.
		k.steps.Signature++
	}
	return nil
}

// barrier is the agreement alone.
func (k *call) barrier() error {
	if err := k.agree(k.steps.Meet(), k.newRecords(0)); err != nil {
		return err
	}
	return k.steps.Meet()
}

// reduceSmall has every leader reduce all nodes' partial results. dst is empty on ranks that want none.
func (k *call) reduceSmall(t backend.Type, reduction backend.Reduction, dst, src intranode.Buffer) error {
	size := len(src.Data)
	r, spans := k.newRecords(k.widened(t, size)), k.localShares
	clear(spans)
	spans[0].Size = size
	if err := k.agree(k.steps.Combine(reduce.Partial(t, reduction), k.dataOf(r, k.home), src, spans), r); err != nil {
		return err
	}
	if len(dst.Data) == 0 {
		dst = intranode.Buffer{Data: k.results.take(size)}
	}
	if k.isLeader() {
		k.inputs = k.inputs[:0]
		for n := range k.nodes {
			k.inputs = append(k.inputs, k.dataOf(r, n))
		}
		k.finish(reduce.Final(t, reduction, len(k.seats)), dst.Data)
	}
	return k.broadcastNear(dst, 0)
}

func (k *call) broadcastSmall(data intranode.Buffer) error {
	size, root := len(data.Data), k.op.Root
	r, spans, src := k.newRecords(size), k.localShares, intranode.Buffer{}
	clear(spans)
	if k.isNeighbour(root) {
		spans[k.seats[root].index].Size = size
	}
	if k.rank == root {
		src = data
	}
	if err := k.agree(k.steps.Share(intranode.Buffer{Data: k.dataOf(r, k.home)}, src, spans, 0), r); err != nil {
		return err
	}
	if k.rank == root {
		// The root's buffer is only ever read.
		data = intranode.Buffer{Data: k.results.take(size)}
	}
	copy(data.Data, k.dataOf(r, k.seats[root].node))
	return k.broadcastNear(data, 0)
}
