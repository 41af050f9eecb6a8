package proxy_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const deadline = time.Minute

// served holds the backends that this test binary serves when it is called gorun-plugin-NAME.
var served = map[string]backend.Backend{"echo": echo{synchronous: true}, "queued": echo{}}

func TestMain(m *testing.M) {
	if name, isPlugin := strings.CutPrefix(filepath.Base(os.Args[0]), loader.Prefix); isPlugin {
		pidFile := filepath.Join(filepath.Dir(os.Args[0]), "pid")
		must(0, os.WriteFile(pidFile, []byte(strconv.Itoa(os.Getpid())), 0o600))
		plugins.Serve(served[name])
	}
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is one rank and its plugin process.
type rig struct {
	backend.Session
	t      testing.TB
	job    *launchertest.Job
	member *rankconn.Member
	pid    int
}

func open(t testing.TB, name string) *rig {
	t.Helper()
	dir := t.TempDir()
	if err := os.Symlink(must(os.Executable()), filepath.Join(dir, loader.Prefix+name)); err != nil {
		t.Fatal(err)
	}
	t.Setenv(env.VarPluginPath, dir)
	r := &rig{t: t}
	r.job = launchertest.Local(t, 1)
	r.member = must(rankconn.Join(t.Context(), r.job.Place(0)))
	t.Cleanup(func() { _ = r.member.Close() })
	var err error
	if r.Session, _, err = proxy.Open(t.Context(), r.member, name, r.member.Config()); err != nil {
		t.Fatal(err)
	}
	r.pid = must(strconv.Atoi(string(must(os.ReadFile(filepath.Join(dir, "pid"))))))
	t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *rig) shared(size int) backend.Buffer {
	memory, addr, err := r.member.Heap.Alloc(size)
	if err != nil {
		r.t.Fatal(err)
	}
	return backend.Buffer{Space: backend.SharedMemory, Host: memory, Addr: addr, Size: size}
}

func (r *rig) submit(op backend.Op) {
	r.t.Helper()
	if err := r.Submit(&op); err != nil {
		r.t.Fatal(err)
	}
}

// finish waits until all in the stream is done.
func (r *rig) finish(stream backend.Stream) error {
	event, err := r.NewEvent()
	if err == nil {
		err = r.Submit(&backend.Op{Kind: backend.Record, Stream: stream, Event: event})
	}
	if err != nil {
		return err
	}
	return r.await(event)
}

func (r *rig) await(event backend.Event) error {
	for start := time.Now(); time.Since(start) < deadline; time.Sleep(time.Millisecond) {
		if done, err := r.Poll(event); done || err != nil {
			return err
		}
	}
	return errors.New("the event was never reached")
}

// background returns a function that waits for the result of work.
func background(t *testing.T, work func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return sync.OnceValue(func() error {
		select {
		case err := <-result:
			return err
		case <-time.After(deadline):
			t.Fatal("a call never returned")
			return nil
		}
	})
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}
