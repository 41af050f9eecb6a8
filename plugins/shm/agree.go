package shm

// Ranks compare a 64-bit signature of their arguments on the way into every
// collective. Only if they differ do they tell each other the arguments themselves.

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

// arguments holds what an operation's kind uses of its fields. The rest is zero.
type arguments struct {
	Kind              backend.Kind      `json:",omitzero"`
	Type              backend.Type      `json:",omitzero"`
	Reduction         backend.Reduction `json:",omitzero"`
	Root, Count       int               `json:",omitzero"`
	Counts, SrcCounts []int             `json:",omitzero"`
}

func argumentsOf(op *backend.Op) arguments {
	a := arguments{Kind: op.Kind}
	if op.Kind == backend.Barrier {
		return a
	}
	a.Type = op.Type
	if op.Kind.Reduces() {
		a.Reduction = op.Reduction
	}
	if op.Kind.Shape().Rooted {
		a.Root = op.Root
	}
	if op.Kind.Shape().Uneven {
		a.Counts, a.SrcCounts = op.Counts, op.SrcCounts
	} else {
		a.Count = op.Count
	}
	return a
}

// signature returns a hash of argumentsOf(op), but for the counts of an AllToAllV.
func signature(op *backend.Op) uint64 {
	kind := op.Kind
	if kind == backend.Barrier {
		return uint64(kind)
	}
	reduction, root := op.Reduction, op.Root
	if !kind.Reduces() {
		reduction = 0
	}
	if !kind.Shape().Rooted {
		root = 0
	}
	if !kind.Shape().Uneven {
		return evenSignature(kind, op.Type, reduction, root, op.Count)
	}
	h := evenSignature(kind, op.Type, reduction, root, 0)
	for rank := 0; rank < len(op.Counts) && kind != backend.AllToAllV; rank++ {
		h = mix(mix(h, 0), uint64(op.Counts[rank]))
	}
	return h
}

// evenSignature takes 0 for what the kind does not use.
func evenSignature(kind backend.Kind, t backend.Type, r backend.Reduction, root, count int) uint64 {
	return (uint64(kind) | uint64(t)<<8 | uint64(r)<<16 | uint64(root)<<24) ^ uint64(count)*odd
}

const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio

// mix adds x to a hash. For any one h, it gives each x a different result.
func mix(h, x uint64) uint64 {
	h = (h ^ x) * odd
	h = (h ^ h>>32) * odd
	return h ^ h>>29
}

// checkBalance finds out whether every count sent in an AllToAllV equals the
// count received. A sender adds the hash of each and its receiver subtracts it, so the total must be zero.
func (k *call) checkBalance() (err error) {
	var balance uint64
	for peer := range k.seats {
		balance += mix(mix(1, uint64(k.rank)<<32|uint64(peer)), uint64(k.op.SrcCounts[peer]))
		balance -= mix(mix(1, uint64(peer)<<32|uint64(k.rank)), uint64(k.op.Counts[peer]))
	}
	total := intranode.Buffer{Data: binary.NativeEndian.AppendUint64(k.balance.take(8)[:0], balance)}
	if k.mesh == nil {
		err = k.steps.Reduce(reduce.Whole(backend.Uint64, backend.Sum, len(k.seats)), total, total)
	} else {
		err = k.reduceSmall(backend.Uint64, backend.Sum, total, total)
	}
	if err == nil && binary.NativeEndian.Uint64(total.Data) != 0 {
		return intranode.ErrDisagree
	}
	return err
}

// explainDisagreement is called by every rank, and gives them all one error.
func (k *call) explainDisagreement() error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go k.peers.Await(ctx, k.op.Cancel, cancel)

	own, _ := json.Marshal(argumentsOf(k.op)) // plain data
	replies, err := k.host.Exchange(ctx, fmt.Sprintf("shm/disagree/%d/%d", k.peers.ID, k.op.Seq), k.peers.Members, own)
	all := make([]arguments, len(replies))
	for rank := 0; rank < len(all) && err == nil; rank++ {
		err = json.Unmarshal(replies[rank], &all[rank])
	}
	if err == nil {
		return fmt.Errorf("ranks disagree on collective %d of the communicator: %s",
			k.op.Seq, describeAll(k.peers, all))
	}
	// A peer that had the answer first may have aborted the communicator with it.
	if cause := k.peers.Failed(); cause != nil {
		return cause
	}
	return fmt.Errorf("%w (%s called %s): %w", intranode.ErrDisagree, k.peers.Name(k.rank),
		argumentsOf(k.op).describe(), err)
}

// describeAll says which ranks called what.
func describeAll(group *liveness.Group, all []arguments) string {
	const most = 4
	var texts []string
	callers := map[string][]int{}
	for rank, a := range all {
		text := a.describe()
		if callers[text] = append(callers[text], rank); len(callers[text]) == 1 {
			texts = append(texts, text)
		}
	}
	if len(texts) == 1 {
		return describeCounts(group, all)
	}
	// The rarest call is the likeliest mistake.
	slices.SortStableFunc(texts, func(a, b string) int { return len(callers[a]) - len(callers[b]) })
	var clauses []string
	for _, text := range texts[:min(len(texts), most)] {
		clauses = append(clauses, group.Name(callers[text]...)+" called "+text)
	}
	if len(texts) > most {
		clauses = append(clauses, "the others differ too")
	}
	return strings.Join(clauses, "; ")
}

// describeCounts finds the first difference in the counts of an uneven collective.
func describeCounts(group *liveness.Group, all []arguments) string {
	for rank, a := range all {
		for peer, count := range a.Counts {
			if a.Kind == backend.AllToAllV && all[peer].SrcCounts[rank] != count {
				return fmt.Sprintf("in %s, %s sends %d elements to %s, which expects %d",
					a.describe(), group.Name(peer), all[peer].SrcCounts[rank], group.Name(rank), count)
			}
			if a.Kind != backend.AllToAllV && all[0].Counts[peer] != count {
				return fmt.Sprintf("in %s, the share of %s has %d elements according to %s, and %d according to %s",
					a.describe(), group.Name(peer), count, group.Name(rank), all[0].Counts[peer], group.Name(0))
			}
		}
	}
	return "the memory that they share has been overwritten"
}

// describe gives all but the counts of an uneven collective.
func (a arguments) describe() string {
	if a.Kind == backend.Barrier {
		return a.Kind.String()
	}
	parts := []string{fmt.Sprintf("%d %v", a.Count, a.Type)}
	if a.Kind.Shape().Uneven {
		parts[0] = a.Type.String()
	}
	if a.Kind.Reduces() {
		parts = append(parts, a.Reduction.String())
	}
	if a.Kind.Shape().Rooted {
		parts = append(parts, fmt.Sprintf("root %d", a.Root))
	}
	return fmt.Sprintf("%v(%s)", a.Kind, strings.Join(parts, ", "))
}
