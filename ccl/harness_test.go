package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

// patience ends a test that hangs. It is no measure of speed.
const patience = 2 * time.Minute

type rankBody func(ctx context.Context, world *ccl.Comm) error

// onRanks runs body on a world of goroutines.
func onRanks(t *testing.T, ranks int, body rankBody, options ...ccl.Option) {
	t.Helper()
	onJob(t, launchertest.Local(t, ranks), body, options...)
}

func onJob(t *testing.T, job *launchertest.Job, body rankBody, options ...ccl.Option) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var joining sync.WaitGroup
	joining.Add(job.Size())
	job.Run(func(_ int, getenv func(string) string) error {
		world, err := ccl.Init(ctx, append([]ccl.Option{ccl.WithEnv(getenv)}, options...)...)
		joining.Done()
		if err != nil {
			return err
		}
		joining.Wait() // a body that aborts would fail the Init of a slower rank
		return errors.Join(body(ctx, world), world.Close(), ctx.Err())
	})
}

// pluginJob starts a job whose ranks reach shm through its plugin.
func pluginJob(t *testing.T, ranks int) *launchertest.Job {
	t.Setenv(env.VarPluginPath, filepath.Dir(testutil.Make(t, "bin/gorun-plugin-shm")))
	return launchertest.Start(t, launchertest.Options{
		Nodes:     make([]int, ranks),
		Configure: func(r *env.Rank) { r.Placement = env.PlacementPlugin },
	})
}

// expect returns an error unless err is of that kind and holds each text.
func expect(err, kind error, texts ...string) error {
	if !errors.Is(err, kind) {
		return fmt.Errorf("got error %v, want %q", err, kind) //nolint:errorlint // err may be nil
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			return fmt.Errorf("the error does not say %q: %w", text, err)
		}
	}
	return nil
}

func expectCulprit(err error, rank int, texts ...string) error {
	if culprit, ok := ccl.Culprit(err); err != nil && (!ok || culprit != rank) {
		return fmt.Errorf("the culprit is not rank %d: %w", rank, err)
	}
	return expect(err, ccl.ErrAborted, append(texts, fmt.Sprint("rank ", rank))...)
}
