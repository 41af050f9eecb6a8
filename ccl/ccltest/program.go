package ccltest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/ccl"
)

// vector is one buffer that a program updates again and again.
type vector struct {
	buffer, spare ccl.Buffer
	last          *ccl.Work
	// model holds every rank's values, had the steps run one after another.
	model [][]uint32
}

// partition is one division of the ranks into groups.
type partition struct {
	comm   *ccl.Comm
	groups [][]int
}

// Program runs a random program of dependent operations over several streams
// and sub-groups, and compares the end with a serial run. Each rank picks its own streams.
func Program(ctx context.Context, comm *ccl.Comm, seed uint64, steps, maxCount int) error {
	if steps == 0 {
		return nil
	}
	shared := rand.New(rand.NewPCG(seed, 0))
	own := rand.New(rand.NewPCG(seed, 1+uint64(comm.Rank())))
	partitions, err := split(ctx, comm, shared)
	if err != nil {
		return err
	}
	vectors := make([]*vector, 4)
	for i := range vectors {
		if vectors[i], err = newVector(ctx, comm, shared, comm.Size()+shared.IntN(maxCount+1), i == 0); err != nil {
			return err
		}
	}
	for range steps {
		v, p := vectors[shared.IntN(len(vectors))], partitions[shared.IntN(len(partitions))]
		v.step(p, p.comm.Stream(own.IntN(4)), shared.IntN(5))
	}
	for i, v := range vectors {
		got := make([]uint32, v.buffer.Len())
		if err := v.last.Wait(ctx); err != nil {
			return err
		}
		if err := comm.Copy(ctx, ccl.Slice(got), v.buffer); err != nil {
			return err
		}
		if !slices.Equal(got, v.model[comm.Rank()]) {
			return fmt.Errorf("program with seed %d: vector %d on rank %d differs from the serial run", seed, i,
				comm.Rank())
		}
		err = errors.Join(err, v.buffer.Free(), v.spare.Free())
	}
	for _, p := range partitions[1:] {
		err = errors.Join(err, p.comm.Close())
	}
	return err
}

// split returns comm itself, a twin of it, and a random division in two.
func split(ctx context.Context, comm *ccl.Comm, shared *rand.Rand) ([]partition, error) {
	all := make([]int, comm.Size())
	for rank := range all {
		all[rank] = rank
	}
	shuffled, cut := shared.Perm(comm.Size()), (comm.Size()+1)/2
	partitions := []partition{{comm, [][]int{all}}, {nil, [][]int{all}}, {nil, [][]int{shuffled[:cut], shuffled[cut:]}}}
	for i := 1; i < len(partitions); i++ {
		p := &partitions[i]
		color := slices.IndexFunc(p.groups, func(group []int) bool { return slices.Contains(group, comm.Rank()) })
		var err error
		if p.comm, err = comm.Split(ctx, color, slices.Index(p.groups[color], comm.Rank())); err != nil {
			return nil, err
		}
	}
	return partitions, nil
}

func newVector(ctx context.Context, comm *ccl.Comm, shared *rand.Rand, n int, onHost bool) (*vector, error) {
	v := &vector{model: make([][]uint32, comm.Size())}
	for rank := range v.model {
		for range n {
			v.model[rank] = append(v.model[rank], shared.Uint32())
		}
	}
	alloc := comm.Alloc
	if onHost {
		alloc = comm.AllocHost
	}
	var bufferErr, spareErr error
	v.buffer, bufferErr = alloc(ctx, ccl.Uint32, n)
	v.spare, spareErr = alloc(ctx, ccl.Uint32, n)
	v.last = comm.Stream(0).Copy(v.buffer, ccl.Slice(slices.Clone(v.model[comm.Rank()])))
	return v, errors.Join(bufferErr, spareErr)
}

// step starts one operation on the vector, and applies it to the model.
func (v *vector) step(p partition, s ccl.Stream, choice int) {
	rank, size, x := p.comm.Rank(), p.comm.Size(), v.buffer
	share := x.Len() / size
	whole, mine := x.Range(0, share*size), x.Range(share*rank, share*(rank+1))
	s.After(v.last)
	switch choice {
	case 0:
		v.last = s.AllReduce(x, x, ccl.Sum)
	case 1:
		v.last = s.Broadcast(x.Range(0, x.Len()/2), size-1)
	case 2:
		v.last = s.AllGather(whole, mine)
	case 3:
		v.last = s.ReduceScatter(mine, whole, ccl.Sum)
	default:
		s.Batch(ccl.SendTo(x, (rank+1)%size), ccl.RecvFrom(v.spare, (rank+size-1)%size))
		v.last = s.Copy(x, v.spare)
	}
	for _, group := range p.groups {
		v.simulate(group, choice)
	}
}

func (v *vector) simulate(group []int, choice int) {
	size, n := len(group), len(v.model[0])
	before, sums := make([][]uint32, size), make([]uint32, n)
	for i, rank := range group {
		before[i] = slices.Clone(v.model[rank])
		for j, value := range before[i] {
			sums[j] += value
		}
	}
	for i, rank := range group {
		after, share := v.model[rank], n/size
		switch choice {
		case 0:
			copy(after, sums)
		case 1:
			copy(after[:n/2], before[size-1])
		case 2:
			for j := range size {
				copy(after[j*share:][:share], before[j][j*share:])
			}
		case 3:
			copy(after[i*share:][:share], sums[i*share:])
		default:
			copy(after, before[(i+size-1)%size])
		}
	}
}
