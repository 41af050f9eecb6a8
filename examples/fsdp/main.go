// Fsdp runs a step of fully sharded training, in program order and scheduled,
// and compares results and times. Each layer gathers its weights, multiplies,
// and scatters the sum of its gradient.
//
//	gorun -np 2 --backend sdma --backend-opt route=staged --share-devices bin/examples/fsdp
//
// It links the GPU backends, so that they run inside the rank and share its
// streams with cuBLAS. Without a device it runs a small model on the host.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/schedule"
	_ "github.com/gorun-hpc/gorun/plugins/nccl"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

func main() {
	log.SetFlags(0)
	layers := flag.Uint("layers", 8, "layers of the model")
	width := flag.Uint("width", 0, "rows and columns of a layer's weights (default 8192 on a device, else 192)")
	batch := flag.Uint("batch", 0,
		"rows of a rank's activations (default: on a device, as many as make compute and communication equal)")
	steps := flag.Uint("steps", 9, "timed steps of each plan")
	memory := flag.Float64("memory", 3, "limit on the scheduled temporaries, as a multiple of what program order needs")
	flag.Parse()
	size := shape{int(*layers), int(*width), int(*batch)}
	if err := run(context.Background(), size, max(int(*steps), 1), *memory); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, size shape, steps int, memory float64) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	m, err := newModel(ctx, world, size)
	if err != nil {
		return err
	}
	g, inOrder, err := measured(ctx, m)
	if err == nil && size.batch == 0 && m.blas != nil {
		// Hosts differ much in the speed of their bus, so fit the compute to this one's.
		const rows = 256
		p := inOrder.Prediction()
		batch := rows * max(int(float64(m.batch)*float64(p.Stall)/float64(p.Time-p.Stall))/rows, 1)
		if err = errors.Join(inOrder.Close(), m.input.Free(), m.setBatch(ctx, batch)); err == nil {
			g, inOrder, err = measured(ctx, m)
		}
	}
	if err != nil {
		return err
	}
	scheduled, err := g.Compile(ctx, schedule.Options{MemoryLimit: int(memory * float64(inOrder.Prediction().Memory))})
	if err != nil {
		return err
	}
	plans := []*schedule.Plan{inOrder, scheduled}
	if err := m.compare(ctx, plans); err != nil {
		return err
	}

	times := make([][]time.Duration, len(plans))
	for range steps {
		for i, plan := range plans {
			if err := world.Barrier(ctx); err != nil {
				return err
			}
			began := time.Now()
			if err := plan.Run(ctx); err != nil {
				return err
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	if world.Rank() == 0 {
		report(m, plans, times)
	}
	return errors.Join(inOrder.Close(), scheduled.Close())
}

// measured returns the model's step with measured costs, and its plan in program order.
func measured(ctx context.Context, m *model) (*schedule.Graph, *schedule.Plan, error) {
	g := m.step()
	for range 2 { // the first also warms up
		if err := g.Measure(ctx); err != nil {
			return nil, nil, err
		}
	}
	plan, err := g.Compile(ctx, schedule.Options{ProgramOrder: true})
	return g, plan, err
}

func report(m *model, plans []*schedule.Plan, times [][]time.Duration) {
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	alone := plans[0].Prediction()
	fmt.Printf("%d layers of %d x %[2]d %v, batch %d, %d ranks, backend %s: both plans give the same bits\n",
		m.layers, m.width, m.typ, m.batch, m.world.Size(), m.world.Setup().Backend.Name)
	fmt.Printf("one at a time, compute takes %.1f ms and communication %.1f ms\n",
		ms(alone.Time-alone.Stall), ms(alone.Stall))
	var medians []float64
	for i, name := range []string{"program order", "scheduled"} {
		slices.Sort(times[i])
		p := plans[i].Prediction()
		medians = append(medians, ms(times[i][len(times[i])/2]))
		fmt.Printf("%-13s %7.1f ms a step (%.1f to %.1f); predicted %.1f ms with a stall of %.1f ms; "+
			"%d KiB of temporaries\n",
			name, medians[i], ms(times[i][0]), ms(slices.Max(times[i])), ms(p.Time), ms(p.Stall), p.Memory>>10)
	}
	fmt.Printf("speed-up %.2fx\n", medians[0]/medians[1])
}
