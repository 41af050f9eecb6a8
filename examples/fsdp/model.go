package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/gorun-hpc/gorun/bindings/cublas"
	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/schedule"
)

type shape struct{ layers, width, batch int }

// model holds this rank's shard of each layer's weights and gradient.
type model struct {
	shape
	world  *ccl.Comm
	typ    ccl.Type
	random *rand.Rand
	// blas is nil on the host.
	blas               *cublas.Multiplier
	input              ccl.Buffer
	weights, gradients []ccl.Buffer
}

func newModel(ctx context.Context, world *ccl.Comm, size shape) (m *model, err error) {
	m = &model{shape: size, world: world, typ: ccl.Float32}
	if setup := world.Setup(); setup.Backend.DeviceMemory {
		if m.blas, err = cublas.Open(setup.Device); err != nil {
			return nil, err
		}
		m.typ, m.width = ccl.BFloat16, cmp.Or(m.width, 8192)
	}
	m.width = cmp.Or(m.width, 192)
	if m.width%world.Size() != 0 {
		return nil, fmt.Errorf("a width of %d does not divide among %d ranks: choose another with -width",
			m.width, world.Size())
	}
	m.random = rand.New(rand.NewPCG(uint64(world.Rank()), 0))
	for range m.layers {
		shard := m.width * m.width / world.Size()
		weights, weightsErr := m.filled(ctx, shard)
		gradient, gradientErr := world.Alloc(ctx, m.typ, shard)
		if err := cmp.Or(weightsErr, gradientErr); err != nil {
			return nil, err
		}
		m.weights, m.gradients = append(m.weights, weights), append(m.gradients, gradient)
	}
	return m, m.setBatch(ctx, cmp.Or(m.batch, m.width))
}

func (m *model) setBatch(ctx context.Context, batch int) (err error) {
	m.batch = batch
	m.input, err = m.filled(ctx, batch*m.width)
	return err
}

func (m *model) filled(ctx context.Context, n int) (ccl.Buffer, error) {
	buffer, err := m.world.Alloc(ctx, m.typ, n)
	if err != nil {
		return buffer, err
	}
	return buffer, m.world.Copy(ctx, buffer, m.noise(n))
}

// noise returns n values of variance 1.
func (m *model) noise(n int) ccl.Buffer {
	next := func() float32 { return (2*m.random.Float32() - 1) * 1.732 }
	if m.typ == ccl.Float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = next()
		}
		return ccl.Slice(values)
	}
	values := make([]uint16, n)
	for i := range values {
		values[i] = uint16(math.Float32bits(next()) >> 16)
	}
	return ccl.Slice(values).As(ccl.BFloat16)
}

// step describes the work in the order that one would write it without thought of overlap.
func (m *model) step() *schedule.Graph {
	g := schedule.New(m.world)
	x := g.Use(m.input)
	for layer := range m.layers {
		weights, y, gradient := g.Temp(m.typ, m.width*m.width), g.Temp(m.typ, x.Len()), g.Temp(m.typ, m.width*m.width)
		// In place, the allgather needs no compute unit, and so never queues behind a product.
		shard := g.Use(m.weights[layer])
		mine := weights.Range(m.world.Rank()*shard.Len(), (m.world.Rank()+1)*shard.Len())
		g.Copy(mine, shard)
		g.AllGather(weights, mine)
		g.Compute(m.product(fmt.Sprint("forward ", layer), y, x, weights,
			cublas.Product{M: m.batch, N: m.width, K: m.width}))
		g.Compute(m.product(fmt.Sprint("gradient ", layer), gradient, x, y,
			cublas.Product{M: m.width, N: m.width, K: m.batch, TransposeA: true}))
		g.ReduceScatter(g.Use(m.gradients[layer]), gradient, ccl.Sum)
		x = y
	}
	return g
}

// product returns the task c = a·b, scaled to keep the variance.
func (m *model) product(name string, c, a, b schedule.Value, p cublas.Product) schedule.Task {
	p.Type, p.Scale = m.typ, float32(1/math.Sqrt(float64(p.K)))
	task := schedule.Task{Name: name, Reads: []schedule.Value{a, b}, Writes: []schedule.Value{c}}
	if m.blas == nil {
		task.Run = func(reads, writes []ccl.Buffer) error { return multiplyOnHost(p, writes[0], reads[0], reads[1]) }
		return task
	}
	task.Launch = func(stream uintptr, reads, writes []ccl.Buffer) error {
		c, errC := writes[0].Pointer()
		a, errA := reads[0].Pointer()
		b, errB := reads[1].Pointer()
		if err := errors.Join(errC, errA, errB); err != nil {
			return err
		}
		p.C, p.A, p.B = c, a, b
		return m.blas.Multiply(stream, p)
	}
	return task
}

func multiplyOnHost(p cublas.Product, result, left, right ccl.Buffer) error {
	c, errC := ccl.View[float32](result)
	a, errA := ccl.View[float32](left)
	b, errB := ccl.View[float32](right)
	if err := errors.Join(errC, errA, errB); err != nil {
		return err
	}
	clear(c)
	for i := range p.M {
		for k := range p.K {
			factor := a[i*p.K+k]
			if p.TransposeA {
				factor = a[k*p.M+i]
			}
			for j, value := range b[k*p.N:][:p.N] {
				c[i*p.N+j] += p.Scale * factor * value
			}
		}
	}
	return nil
}

// compare runs each plan from zeroed gradients, and demands the same bits from all.
func (m *model) compare(ctx context.Context, plans []*schedule.Plan) error {
	var first [][]byte
	for _, plan := range plans {
		var results [][]byte
		for _, gradient := range m.gradients {
			zeros := make([]byte, gradient.Len()*m.typ.Size())
			if err := m.world.Copy(ctx, gradient.As(ccl.Uint8), ccl.Slice(zeros)); err != nil {
				return err
			}
			results = append(results, zeros)
		}
		if err := plan.Run(ctx); err != nil {
			return err
		}
		if first == nil {
			first = results
		}
		for layer, result := range results {
			if err := m.world.Copy(ctx, ccl.Slice(result), m.gradients[layer].As(ccl.Uint8)); err != nil {
				return err
			}
			if !bytes.Equal(result, first[layer]) || bytes.Count(result, []byte{0}) == len(result) {
				return fmt.Errorf("rank %d: layer %d's gradient is zero, or differs between the plans",
					m.world.Rank(), layer)
			}
		}
	}
	return nil
}
