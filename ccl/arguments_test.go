package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

func second[T any](_ T, err error) error { return err }

func TestBadArgumentsAreExplainedAndChangeNothing(t *testing.T) {
	onRanks(t, 2, func(ctx context.Context, c *ccl.Comm) error {
		x, y := ccl.Slice(make([]float32, 4)), ccl.Slice(make([]float32, 4))
		held, _ := c.Alloc(ctx, ccl.Int32, 4)
		freed, _ := c.Alloc(ctx, ccl.Int32, 4)
		errs := []error{freed.Free()}
		other := 1 - c.Rank()
		for text, err := range map[string]error{
			"dst has 3 elements, and must have 4": c.AllReduce(ctx, y.Range(0, 3), x, ccl.Sum),
			"dst has 4 elements, and must have 8": c.AllGather(ctx, y, x),
			"src has 4 elements, and must have 8": c.ReduceScatter(ctx, y, x, ccl.Sum),
			"dst holds int32 and src float32":     c.AllReduce(ctx, held, x, ccl.Sum),
			"unknown reduction 9":                 c.AllReduce(ctx, x, x, 9),
			"root 2 is not one of the 2 ranks":    c.Broadcast(ctx, x, 2),
			"peer -1 is not one of the 2 ranks":   c.Send(ctx, x, -1),
			"in the same Batch":                   c.Send(ctx, x, c.Rank()),
			"a receive overlaps": c.Batch(ctx, ccl.SendTo(x, other),
				ccl.RecvFrom(x.Range(3, 4), other)),
			"not in the in-place position":         c.AllGather(ctx, x, x.Range(1, 3)),
			"do not divide among 2 ranks":          c.AllToAll(ctx, y.Range(0, 3), x.Range(0, 3)),
			"counts has 1 entries":                 c.AllGatherV(ctx, y, x, []int{4}),
			"counts[1] is -1":                      c.AllGatherV(ctx, y, x, []int{5, -1}),
			"which no buffer can hold":             c.AllGatherV(ctx, y, x, []int{math.MaxInt, math.MaxInt}),
			"this rank sends itself":               c.AllToAllV(ctx, y, x, []int{2, 2}, []int{1, 3}),
			"Range(2, 9) is outside a buffer of 4": c.Broadcast(ctx, x.Range(2, 9), 0),
			"cannot be seen as float64":            c.Broadcast(ctx, x.Range(0, 3).As(ccl.Float64), 0),
			"the zero Buffer":                      c.Broadcast(ctx, ccl.Buffer{}, 0),
			"dst: the buffer has been freed":       c.Broadcast(ctx, freed, 0),
			"free: the buffer has been freed":      freed.Free(),
			"the buffer is a Range":                held.Range(0, 2).Free(),
			"the program's own memory":             x.Free(),
			"take a Range of the longer":           c.Copy(ctx, x, y.Range(0, 1)),
			"holds int32, not float32":             second(ccl.View[float32](held)),
			"elements of int8, not -1":             second(c.Alloc(ctx, ccl.Int8, -1)),
			"unknown element type 0":               second(c.Alloc(ctx, 0, 1)),
			"color -2":                             second(c.Split(ctx, -2, 0)),
			"stream 1024":                          c.Stream(ccl.MaxStream + 1).Barrier().Err(),
			"a work is nil":                        c.Stream(1).After(nil).Err(),
		} {
			errs = append(errs, expect(err, ccl.ErrInvalid, text))
		}
		for text, err := range map[string]error{
			"takes no device memory": c.Broadcast(ctx, ccl.Wrap(4096, ccl.Int8, 1), 0),
			"has no device streams":  c.DeviceStream(1).Barrier().Err(),
			"needs a device":         second(c.Stream(1).Handle(ctx)),
		} {
			errs = append(errs, expect(err, ccl.ErrRefused, text))
		}
		if _, err := c.AllocHost(ctx, ccl.Int8, 1<<45); err == nil ||
			!strings.Contains(err.Error(), "this machine has") {
			errs = append(errs, fmt.Errorf("a huge allocation gave: %w", err))
		}
		return errors.Join(append(errs, c.AllReduce(ctx, held, held, ccl.Sum), held.Free())...)
	})
}

func TestInitRefusesWhatItCannotServe(t *testing.T) {
	for text, c := range map[string]struct {
		variables map[string]string
		option    ccl.Option
	}{
		"WORLD_SIZE=4 shows several ranks": {map[string]string{"WORLD_SIZE": "4"}, ccl.WithBackend("shm")},
		"cannot reach gorun's agent": {map[string]string{env.VarSize: "2", env.VarSocket: t.TempDir() + "/none"},
			ccl.WithBackend("shm")},
		"unknown stream policy":        {nil, ccl.WithStreamPolicy("fast")},
		"start the program with gorun": {nil, ccl.WithBackend("other")},
		"does not link it":             {map[string]string{env.VarPlacement: "rank"}, ccl.WithBackend("other")},
	} {
		_, err := ccl.Init(t.Context(), ccl.WithEnv(func(name string) string { return c.variables[name] }), c.option)
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestAutoFallsBackOnEveryRankAndSaysWhy(t *testing.T) {
	job := launchertest.Start(t, launchertest.Options{Nodes: []int{0, 0}, Configure: func(r *env.Rank) {
		r.Backend, r.BackendFallbacks = "minimal", []string{"shm"}
		if r.Rank == 1 {
			r.BackendOptions = map[string]string{"broken": "no driver"}
		}
	}})
	onJob(t, job, func(ctx context.Context, world *ccl.Comm) error {
		if name := world.Setup().Backend.Name; name != "shm" {
			return fmt.Errorf("backend %s", name)
		}
		return world.Barrier(ctx)
	})
	// Another Init goes the way of the warning, so that has arrived afterwards.
	onJob(t, job, func(context.Context, *ccl.Comm) error { return nil })
	if warnings := strings.Join(job.Warnings(), "\n"); !strings.Contains(warnings, "no driver") {
		t.Errorf("warnings: %q", warnings)
	}
}
