package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
	"github.com/gorun-hpc/gorun/ccl/operation"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// traffic is one --op.
type traffic struct {
	backend.Shape
	kind backend.Kind
}

var operations = func() map[string]traffic {
	byName := map[string]traffic{"sendrecv": {backend.Batch.Shape(), backend.Batch}}
	for kind := backend.AllReduce; kind <= backend.Barrier; kind++ {
		byName[kind.String()] = traffic{kind.Shape(), kind}
	}
	return byName
}()

// fromRoot says that only the root has an input.
func (op traffic) fromRoot() bool { return op.Rooted && !op.DstAtRoot }

// shares returns how many shares the larger buffer holds.
func (op traffic) shares(ranks int) int {
	if op.DstAll || op.SrcAll {
		return ranks
	}
	return 1
}

// busFactor turns algorithm bandwidth into what the busiest link carries, as nccl-tests defines it.
func (op traffic) busFactor(ranks int) float64 {
	others := float64(ranks-1) / float64(ranks)
	switch {
	case op.kind == backend.AllReduce:
		return 2 * others
	case op.DstAll || op.SrcAll:
		return others
	}
	return 1
}

// HasForm reports whether the operation can run in place, or out of place.
func (op traffic) HasForm(inPlace bool) bool {
	if op.kind == backend.Broadcast {
		return inPlace
	}
	return !inPlace || op.kind != backend.Batch && op.kind != backend.Barrier && (!op.DstAll || !op.SrcAll)
}

// Bench is one operation with buffers for every size up to a largest.
type Bench struct {
	traffic
	world   *ccl.Comm
	options Options
	pattern ccltest.Pattern
	// output and input are the whole buffers, and staging their like on the host.
	output, input ccl.Buffer
	staging       []byte

	call  operation.Call
	count int
}

// NewBench allocates for shares of up to maxCount elements.
func NewBench(ctx context.Context, world *ccl.Comm, options Options, op string, maxCount int) (*Bench, error) {
	b := &Bench{traffic: operations[op], world: world, options: options}
	b.pattern = ccltest.NewPattern(ccltest.Case{Kind: b.kind, Type: options.Type, Reduction: options.Reduction},
		world.Size())
	n := maxCount * b.shares(world.Size())
	onDevice := options.Memory == "alloc" && world.Setup().Backend.DeviceMemory
	if err := fitsInMemory(n*options.Type.Size(), onDevice); err != nil {
		return nil, err
	}
	for _, buffer := range []*ccl.Buffer{&b.output, &b.input} {
		var err error
		switch options.Memory {
		case "alloc":
			*buffer, err = world.Alloc(ctx, options.Type, n)
		case "heap":
			*buffer, err = world.AllocHost(ctx, options.Type, n)
		default:
			*buffer = ccl.Slice(make([]uint64, n*options.Type.Size()/8+1)).As(options.Type)
		}
		if err != nil {
			return nil, err
		}
	}
	b.staging = make([]byte, n*options.Type.Size())
	return b, nil
}

// Free releases the buffers, unless they are slices.
func (b *Bench) Free() error {
	if b.options.Memory == "slice" {
		return nil
	}
	return errors.Join(b.output.Free(), b.input.Free())
}

// Select sets the length of a share, and the form, for Start and Check. It returns the larger buffer's bytes.
func (b *Bench) Select(count int, inPlace bool) int {
	rank, ranks := b.world.Rank(), b.world.Size()
	part := func(whole ccl.Buffer, all bool) ccl.Buffer {
		if all {
			return whole.Range(0, count*ranks)
		} else if inPlace && b.shares(ranks) > 1 {
			return whole.Range(rank*count, (rank+1)*count)
		}
		return whole.Range(0, count)
	}
	input := b.input
	if inPlace {
		input = b.output
	}
	counts := slices.Repeat([]int{count}, ranks)
	b.count = count
	b.call = operation.Call{
		Kind: b.kind, Reduction: b.options.Reduction, Root: b.options.Root,
		Dst: part(b.output, b.DstAll), Src: part(input, b.SrcAll), DstCounts: counts, SrcCounts: counts,
	}
	if b.kind == backend.Batch {
		b.call.Transfers = []ccl.Transfer{ccl.SendTo(b.call.Src, (rank+1)%ranks),
			ccl.RecvFrom(b.call.Dst, (rank+ranks-1)%ranks)}
	}
	return count * b.shares(ranks) * b.options.Type.Size()
}

// Start puts the operation in a stream.
func (b *Bench) Start(s ccl.Stream) *ccl.Work { return b.call.Start(s) }

// Check performs the operation through perform on fresh inputs, and returns the wrong elements of all ranks.
func (b *Bench) Check(ctx context.Context, perform func() error) (int, error) {
	rank, ranks, width := b.world.Rank(), b.world.Size(), b.options.Type.Size()
	dst, src := b.call.Dst.As(ccl.Uint8), b.call.Src.As(ccl.Uint8)
	got, input := b.staging[:dst.Len()], b.staging[:src.Len()]
	for i := range got {
		got[i] = 0xa5
	}
	err := b.world.Copy(ctx, dst, ccl.Slice(got))
	if !b.fromRoot() || rank == b.options.Root {
		b.pattern.Fill(input, rank)
		err = cmp.Or(err, b.world.Copy(ctx, src, ccl.Slice(input)))
	}
	if err = cmp.Or(err, perform(), b.world.Copy(ctx, ccl.Slice(got), dst)); err != nil {
		return 0, err
	}
	wrong, offset := []int{0}, 0
	if b.SrcAll {
		offset = rank * b.count
	}
	switch {
	case b.kind == backend.Barrier, b.DstAtRoot && rank != b.options.Root:
	case b.kind.Reduces():
		wrong[0] = b.pattern.Wrong(got, ccltest.Reduced, offset)
	case b.DstAll:
		for from := range ranks {
			wrong[0] += b.pattern.Wrong(got[from*b.count*width:][:b.count*width], from, offset)
		}
	case b.fromRoot():
		wrong[0] = b.pattern.Wrong(got, b.options.Root, offset)
	default:
		wrong[0] = b.pattern.Wrong(got, (rank+ranks-1)%ranks, 0)
	}
	err = b.world.AllReduce(ctx, ccl.Slice(wrong), ccl.Slice(wrong), ccl.Sum)
	return wrong[0], err
}

// fitsInMemory refuses buffers of size bytes that would have the kernel kill the job.
func fitsInMemory(size int, onDevice bool) error {
	place, err := env.Read(os.Getenv)
	var info unix.Sysinfo_t
	if err := cmp.Or(err, unix.Sysinfo(&info)); err != nil {
		return err
	}
	copies := 3 * place.LocalSize
	if onDevice {
		copies = place.LocalSize
	}
	if memory := int(info.Totalram) * int(info.Unit); size > memory/copies {
		return fmt.Errorf("this node has %d MiB, too little for %d buffers of %d MiB: lower -e",
			memory>>20, copies, size>>20)
	}
	return nil
}
