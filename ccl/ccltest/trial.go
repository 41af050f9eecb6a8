package ccltest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/operation"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// filler is in outputs before they are written.
const filler = 0xa5

// region is a buffer with some guard elements on each side.
type region struct {
	whole ccl.Buffer // of Uint8
	owned bool
	// guard is the bytes before the buffer, and want all the bytes after the operation.
	guard int
	want  []byte
}

// Trial is a case with this rank's buffers, ready to run.
type Trial struct {
	Case
	comm                 *ccl.Comm
	regions              []region
	dst, src             ccl.Buffer
	dstCounts, srcCounts []int
}

// Check prepares, runs and verifies a case with a blocking call.
func Check(ctx context.Context, comm *ccl.Comm, c Case) error {
	trial, err := Prepare(ctx, comm, c)
	if err != nil {
		return err
	}
	if err := trial.Run(ctx); err != nil {
		return fmt.Errorf("%v: %w", c, err)
	}
	return trial.Verify(ctx)
}

// Prepare allocates and fills this rank's buffers. It is not collective.
func Prepare(ctx context.Context, comm *ccl.Comm, c Case) (*Trial, error) {
	t := &Trial{Case: c, comm: comm}
	rank, ranks := comm.Rank(), comm.Size()
	for peer := range ranks {
		t.dstCounts = append(t.dstCounts, c.amount(peer, rank))
		t.srcCounts = append(t.srcCounts, c.amount(rank, peer))
	}
	var input []byte
	if c.sends(rank) {
		input, _ = c.source(rank, rank, ranks)
	}
	output := c.expected(rank, ranks)
	random := rand.New(rand.NewPCG(c.Seed, uint64(rank)))
	blank := bytes.Repeat([]byte{filler}, max(len(input), len(output)))

	inPlace := c.Kind == backend.Broadcast || c.InPlace && c.sends(rank) && c.receives(rank) &&
		!c.is(backend.AllToAllV, backend.Batch)
	if !inPlace {
		var dstErr, srcErr error
		t.dst, dstErr = t.place(ctx, random, blank[:len(output)], output)
		t.src, srcErr = t.place(ctx, random, input, input)
		return t, errors.Join(dstErr, srcErr)
	}
	// The shorter of the two is this rank's share of the longer.
	var dstStart, srcStart int
	width := c.Type.Size()
	if len(input) < len(output) && c.Kind != backend.Broadcast {
		srcStart = total(t.dstCounts[:rank])
	} else if len(output) < len(input) {
		dstStart = total(t.srcCounts[:rank])
	}
	copy(blank[srcStart*width:], input)
	want := slices.Clone(blank)
	copy(want[dstStart*width:], output)
	both, err := t.place(ctx, random, blank, want)
	t.dst, t.src = both.Range(dstStart, dstStart+len(output)/width), both.Range(srcStart, srcStart+len(input)/width)
	return t, err
}

func total(counts []int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// place returns a buffer that holds before, and must hold after once the operation is done.
func (t *Trial) place(ctx context.Context, random *rand.Rand, before, after []byte) (buffer ccl.Buffer, err error) {
	// Guards differ between buffers and ranks, or an overrun that copies one onto another would not show.
	mark := byte(1 + (2*t.comm.Rank()+len(t.regions))%100)
	guard := bytes.Repeat([]byte{mark}, []int{1, 3, 64}[random.IntN(3)]*t.Type.Size())
	r := region{guard: len(guard), want: slices.Concat(guard, after, guard), owned: true}
	memory := t.Memory
	if memory == MixedHost {
		memory = Heap + Memory(random.IntN(2))
	}
	switch memory {
	case Allocated:
		r.whole, err = t.comm.Alloc(ctx, ccl.Uint8, len(r.want))
	case Heap:
		r.whole, err = t.comm.AllocHost(ctx, ccl.Uint8, len(r.want))
	default:
		r.whole, r.owned = ccl.Slice(make([]uint64, len(r.want)/8+1)).As(ccl.Uint8).Range(0, len(r.want)), false
	}
	if err != nil {
		return buffer, err
	}
	t.regions = append(t.regions, r)
	err = t.comm.Copy(ctx, r.whole, ccl.Slice(slices.Concat(guard, before, guard)))
	return r.whole.Range(r.guard, r.guard+len(before)).As(t.Type), err
}

func (t *Trial) call() *operation.Call {
	call := &operation.Call{Kind: t.Kind, Reduction: t.Reduction, Root: t.Root, Dst: t.dst, Src: t.src,
		DstCounts: t.dstCounts, SrcCounts: t.srcCounts}
	if t.Kind == backend.Batch {
		for peer := range t.comm.Size() {
			from, to := total(t.dstCounts[:peer]), total(t.srcCounts[:peer])
			call.Transfers = append(call.Transfers,
				ccl.RecvFrom(t.dst.Range(from, from+t.dstCounts[peer]), peer),
				ccl.SendTo(t.src.Range(to, to+t.srcCounts[peer]), peer))
		}
	}
	return call
}

// Input returns the buffer that the operation reads on this rank, which may be empty.
func (t *Trial) Input() ccl.Buffer { return t.src }

// Run performs the operation with a blocking call.
func (t *Trial) Run(ctx context.Context) error { return t.call().Run(ctx, t.comm) }

// Start puts the operation in a stream of the trial's communicator.
func (t *Trial) Start(s ccl.Stream) *ccl.Work { return t.call().Start(s) }

// Verify checks the result, and that no input or guard has changed. It frees the buffers.
func (t *Trial) Verify(ctx context.Context) (err error) {
	for _, r := range t.regions {
		got := make([]byte, len(r.want))
		if copyErr := t.comm.Copy(ctx, ccl.Slice(got), r.whole); copyErr != nil {
			return copyErr
		}
		if err == nil && !bytes.Equal(got, r.want) {
			err = t.compare(r, got)
		}
		if r.owned {
			err = errors.Join(err, r.whole.Free())
		}
	}
	return err
}

func (t *Trial) compare(r region, got []byte) error {
	width := t.Type.Size()
	for i := range len(got) / width {
		if !t.matches(got, r.want, i, t.comm.Size()) && !bytes.Equal(got[i*width:][:width], r.want[i*width:][:width]) {
			name := "the output"
			if r.whole != t.regions[0].whole {
				name = "the input"
			}
			return fmt.Errorf("%v: on rank %d of %d, element %d of %s (%d long) is %v, and should be %v", t.Case,
				t.comm.Rank(), t.comm.Size(),
				i-r.guard/width, name, (len(got)-2*r.guard)/width, element(t.Type, got, i), element(t.Type, r.want, i))
		}
	}
	return nil
}
