//go:build cgo

// Command gpu-overhead measures what gorun adds to a one-rank NCCL allreduce of
// 1 KiB, in each placement and on each kind of stream, against the same call from
// plain C, which gpu-overhead-plain beside it makes.
//
//	gorun -np 1 --backend nccl bin/gpu-overhead
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/nccl"
)

const count = 256

var (
	batch   = flag.Int("batch", 64, "calls in one sample")
	samples = flag.Int("samples", 301, "samples, of which the median is reported")
)

// cost is the time a call takes to return, and to be done when it is alone.
type cost struct{ enqueue, done time.Duration }

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-overhead:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	cases, err := measurePlain(ctx)
	if err != nil {
		return err
	}
	plain := cases[0]
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "placement\tstream\tenqueue, µs\tadded\tto done, µs\tadded")
	row := func(placement env.Placement, stream string, c cost) {
		micros := func(d time.Duration) float64 { return d.Seconds() * 1e6 }
		fmt.Fprintf(table, "%s\t%s\t%.2f\t%+.2f\t%.2f\t%+.2f\n", placement, stream,
			micros(c.enqueue), micros(c.enqueue-plain.enqueue), micros(c.done), micros(c.done-plain.done))
	}
	for _, c := range cases {
		row("plain C", c.name, c.cost)
	}
	for _, placement := range []env.Placement{env.PlacementRank, env.PlacementPlugin} {
		for _, policy := range []env.StreamPolicy{env.PolicyDefault, env.PolicyDedicated, env.PolicyMulti} {
			if err := measureWorld(ctx, placement, policy, row); err != nil {
				return err
			}
		}
	}
	again, err := measurePlain(ctx)
	if err == nil {
		row("plain C", "bare, again", again[0].cost)
	}
	return err
}

// plainCase is one line of gpu-overhead-plain. The first is the bare call.
type plainCase struct {
	cost
	name string
}

func measurePlain(ctx context.Context) (cases []plainCase, err error) {
	status := nccl.New().Probe(ctx, nil)
	if !status.Ready {
		return nil, fmt.Errorf("%s: %s", status.Reason, status.Remedy)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	plain := exec.CommandContext(ctx, self+"-plain", status.Libraries[0].Path,
		status.Libraries[1].Path, fmt.Sprint(*batch), fmt.Sprint(*samples))
	plain.Stderr = os.Stderr
	output, err := plain.Output()
	for line := range strings.Lines(string(output)) {
		var c plainCase
		if _, err := fmt.Sscan(line, &c.enqueue, &c.done); err == nil { // NCCL_DEBUG prints here too
			c.name = strings.Join(strings.Fields(line)[2:], " ")
			cases = append(cases, c)
		}
	}
	if err != nil || len(cases) == 0 {
		return nil, errors.Join(fmt.Errorf("%s gave no result", plain.Path), err)
	}
	return cases, nil
}

func measureWorld(ctx context.Context, placement env.Placement, policy env.StreamPolicy,
	row func(env.Placement, string, cost)) (err error) {
	world, err := ccl.Init(ctx, ccl.WithBackend("nccl"), ccl.WithPlacement(placement), ccl.WithStreamPolicy(policy))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, world.Close()) }()
	if world.Size() != 1 {
		return errors.New("start one rank, with -np 1")
	}
	on := func(name string, stream ccl.Stream) error {
		c, err := measure(ctx, world, stream)
		if err == nil {
			row(placement, name, c)
		}
		return err
	}
	if err := on("policy "+string(policy), world.Stream(ccl.PolicyStream)); err != nil || policy != env.PolicyDefault {
		return err
	}
	if err := on("number 1", world.Stream(1)); err != nil {
		return err
	}
	runtime, err := cudahip.LoadDetected()
	if err != nil {
		return err
	}
	device, err := runtime.Open(world.Setup().Device)
	if err != nil {
		return err
	}
	own, err := device.NewStream(false)
	if err != nil {
		return err
	}
	return on("the caller's", world.DeviceStream(uintptr(own)))
}

func measure(ctx context.Context, world *ccl.Comm, stream ccl.Stream) (cost, error) {
	buffer, err := world.Alloc(ctx, ccl.Float32, 2*count)
	if err != nil {
		return cost{}, err
	}
	dst, src := buffer.Range(0, count), buffer.Range(count, 2*count)
	want, got := make([]float32, count), make([]float32, count)
	for i := range want {
		want[i] = float32(time.Now().Nanosecond())
	}
	if err := world.Copy(ctx, src, ccl.Slice(want)); err != nil {
		return cost{}, err
	}
	var enqueue, done []time.Duration
	for range *samples {
		start := time.Now()
		for range *batch {
			stream.AllReduce(dst, src, ccl.Sum)
		}
		enqueue = append(enqueue, time.Since(start)/time.Duration(*batch))
		if err := stream.Synchronize(ctx); err != nil {
			return cost{}, err
		}
		start = time.Now()
		for range *batch {
			if err := stream.AllReduce(dst, src, ccl.Sum).Wait(ctx); err != nil {
				return cost{}, err
			}
		}
		done = append(done, time.Since(start)/time.Duration(*batch))
	}
	if err := world.Copy(ctx, ccl.Slice(got), dst); err != nil || !slices.Equal(got, want) {
		return cost{}, errors.Join(errors.New("the result is wrong"), err)
	}
	slices.Sort(enqueue)
	slices.Sort(done)
	return cost{enqueue[*samples/2], done[*samples/2]}, buffer.Free()
}
