// Package backendtest checks a backend against its contract, in a Go test.
//
// The ranks are goroutines of the test's process, so the race detector and a
// debugger see the whole job. gorun plugin check runs the same checks through
// real ranks and plugin processes, which also suits a library that allows one
// rank a process.
package backendtest

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/backendtest/conformance"
)

// Options describes the job. The zero value works.
type Options struct {
	// Ranks is 2 if it is zero. Rank r gets device r, modulo their number.
	Ranks int
	// ShareDevices and BackendOptions are gorun's --share-devices and --backend-opt.
	ShareDevices   bool
	BackendOptions map[string]string
	// Timeout is how long one case may take: a minute if it is zero.
	Timeout time.Duration
}

var registered atomic.Int64

// Run runs every check on b. It reports each failure to t, and logs the other results.
func Run(t testing.TB, b backend.Backend, options Options) {
	t.Helper()
	if options.Ranks < 0 || options.Timeout < 0 {
		t.Fatalf("backendtest: Ranks (%d) and Timeout (%v) cannot be negative", options.Ranks, options.Timeout)
	}
	if err := loader.CheckDescription(b.Describe()); err != nil {
		t.Fatalf("backendtest: bad description: %v", err)
	}
	if status := b.Probe(t.Context(), options.BackendOptions); !status.Ready {
		t.Fatalf("backendtest: the backend is not ready: %s: %s", status.Reason, status.Remedy)
	}
	name := fmt.Sprint("backendtest-", registered.Add(1))
	backend.Register(name, b)
	place := func(r *env.Rank) {
		r.Backend, r.Placement, r.Device = name, env.PlacementRank, r.LocalRank
		r.ShareDevices, r.BackendOptions = options.ShareDevices, options.BackendOptions
	}
	job := launchertest.Start(t, launchertest.Options{Nodes: make([]int, cmp.Or(options.Ranks, 2)), Configure: place})
	table := conformance.Table{Output: t.Output()}
	settings := conformance.Options{Timeout: cmp.Or(options.Timeout, conformance.DefaultTimeout), Report: table.Add}
	job.Run(func(_ int, getenv func(string) string) error { return conformance.Run(t.Context(), getenv, settings) })
	table.End()
	for _, result := range table.Results {
		if result.Status == conformance.Failed {
			t.Errorf("%s: %s", result.Check, result.Note)
		}
	}
}
