package proxy_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func onBothPaths(t *testing.T, test func(t *testing.T, r *rig, settle func() error)) {
	t.Run("calls", func(t *testing.T) { test(t, open(t, "echo"), func() error { return nil }) })
	t.Run("queue", func(t *testing.T) {
		r := open(t, "queued")
		test(t, r, func() error { return r.finish(0) })
	})
}

// startBlocking submits an operation that blocks in the plugin, and returns once it does.
func startBlocking(
	t *testing.T, r *rig, cancel <-chan struct{}, settle func() error,
) (release func(), result func() error) {
	words := r.shared(8)
	result = background(t, func() error {
		if err := r.Submit(&backend.Op{Kind: block, Dst: words, Cancel: cancel}); err != nil || settle == nil {
			return err
		}
		return settle()
	})
	eventually(t, "the operation reaches the plugin", func() bool { return word(words, 1).Load() == 1 })
	return func() { word(words, 0).Store(1) }, result
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(time.Millisecond) {
		if time.Since(start) > deadline {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func TestEveryFieldArrivesAtAnySize(t *testing.T) {
	onBothPaths(t, func(t *testing.T, r *rig, settle func() error) {
		src := r.shared(3)
		copy(src.Host, "abc")
		for _, n := range []int{0, 1, 300, 40_000, 0} {
			op := backend.Op{
				Kind: describeOp, Stream: math.MaxUint64, Comm: 7, Seq: 1 << 40,
				Type: backend.BFloat16, Reduction: backend.Avg, Root: -1,
				Dst: r.shared(200*n + 1000), Src: src.Slice(1, 2), Count: 1 << 33, Value: 9, Handle: []byte{0, 255},
			}
			for i := range n {
				op.Counts, op.SrcCounts = append(op.Counts, i), append(op.SrcCounts, i<<20)
				device := backend.Buffer{Space: backend.DeviceMemory, Addr: uint64(i) << 40, Size: i}
				op.Transfers = append(op.Transfers,
					backend.Transfer{Send: i%2 == 0, Peer: i, Buffer: device, Type: backend.Int8, Seq: uint64(i)})
			}
			r.submit(op)
			if err := settle(); err != nil {
				t.Fatal(err)
			}
			if got := bytes.TrimRight(op.Dst.Host, "\x00"); !bytes.Equal(got, describe(op)) {
				t.Errorf("with %d transfers the plugin got %.300s", n, got)
			}
		}
	})
}

func TestABlockedCallHoldsUpNoOther(t *testing.T) {
	r := open(t, "echo")
	var releases []func()
	var results []func() error
	for range 40 {
		release, result := startBlocking(t, r, nil, nil)
		releases, results = append(releases, release), append(results, result)
	}
	for i := len(releases) - 1; i >= 0; i-- {
		if releases[i](); results[i]() != nil {
			t.Errorf("call %d: %v", i, results[i]())
		}
	}
}

func TestCancelEndsOneCallOnly(t *testing.T) {
	r := open(t, "echo")
	cancel := make(chan struct{})
	_, result := startBlocking(t, r, cancel, nil)
	close(cancel)
	wantError(t, result(), "given up")
	release, result := startBlocking(t, r, make(chan struct{}), nil)
	if release(); result() != nil {
		t.Errorf("the next call on the callRing: %v", result())
	}

	ctx, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	if _, err := r.Join(ctx, backend.Group{Members: []int{0, 1}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Join gave %v", err)
	}
	if comm, err := r.Join(t.Context(), backend.Group{ID: 5, Members: []int{0}}); comm != 5 || err != nil {
		t.Errorf("the next Join gave %v, %v", comm, err)
	}
}

func TestErrorsKeepTheirCause(t *testing.T) {
	onBothPaths(t, func(t *testing.T, r *rig, settle func() error) {
		_, err := r.Alloc(1)
		wantError(t, err, "out of memory")
		if err := r.Submit(&backend.Op{Kind: backend.Copy,
			Src: backend.Buffer{Host: []byte{1}, Size: 1}}); !errors.Is(err, backend.ErrRefused) {
			t.Errorf("private memory gave %v", err)
		}
		err = errors.Join(r.Submit(&backend.Op{Kind: blame, Root: 3}), settle())
		if blamed, ok := errors.AsType[*backend.RankError](err); !ok || blamed.Culprit != 3 {
			t.Errorf("got %v, want rank 3 blamed", err)
		}
		wantError(t, err, "reduce: a peer has left")
	})
}

func TestARefusalEndsOnlyAQueuedSession(t *testing.T) {
	r := open(t, "echo")
	if err := r.Submit(&backend.Op{Kind: refuse}); !errors.Is(err, backend.ErrRefused) {
		t.Errorf("got %v", err)
	}
	r.submit(backend.Op{Kind: backend.Copy})

	r = open(t, "queued")
	r.submit(backend.Op{Kind: refuse})
	err := r.finish(0)
	if wantError(t, err, "gather: refused: not today"); errors.Is(err, backend.ErrRefused) {
		t.Error("ErrRefused promises that the session goes on")
	}
}

func TestEventsAreReachedWhileSubmitBlocks(t *testing.T) {
	r := open(t, "queued")
	before, after, words := must(r.NewEvent()), must(r.NewEvent()), r.shared(8)
	r.submit(backend.Op{Kind: backend.Record, Event: before})
	r.submit(backend.Op{Kind: backend.Record, Event: after})
	r.submit(backend.Op{Kind: block, Dst: words})
	r.submit(backend.Op{Kind: backend.Record, Event: after})
	if err := r.await(before); err != nil {
		t.Fatal(err)
	}
	if done, err := r.Poll(after); done || err != nil {
		t.Errorf("Poll of an event that was recorded again gave %v, %v", done, err)
	}
	if word(words, 0).Store(1); r.await(after) != nil {
		t.Error("the second Record was never reached")
	}
}

func TestAbortPassesAFullQueue(t *testing.T) {
	r := open(t, "queued")
	_, result := startBlocking(t, r, nil, func() (err error) {
		for err == nil {
			err = r.Submit(&backend.Op{Kind: backend.Batch, Handle: make([]byte, 100_000)})
		}
		return err
	})
	cause := errors.New("enough")
	if r.Abort(cause); !errors.Is(result(), cause) {
		t.Errorf("got %v", result())
	}
	if err := r.Close(); err != nil {
		t.Errorf("Close: %v", err)
	}
}

func TestCloseEndsCallsInProgress(t *testing.T) {
	r := open(t, "echo")
	_, result := startBlocking(t, r, nil, nil)
	if err := r.Close(); err != nil {
		t.Error(err)
	}
	wantError(t, result(), "closed")
	wantError(t, r.Submit(&backend.Op{Kind: backend.Copy}), "closed")
	_ = r.member.Close()
	eventually(t, "the plugin is gone", func() bool { return syscall.Kill(r.pid, 0) != nil })
}

func TestALostPluginIsNamed(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "was killed by SIGKILL",
		syscall.SIGSTOP: "is frozen"} {
		t.Run(signal.String(), func(t *testing.T) {
			onBothPaths(t, func(t *testing.T, r *rig, settle func() error) {
				_, result := startBlocking(t, r, nil, settle)
				if err := syscall.Kill(r.pid, signal); err != nil {
					t.Fatal(err)
				}
				wantError(t, result(), "rank 0", fmt.Sprintf("plugin (pid %d) %s", r.pid, want))
				eventually(t, "the plugin is gone", func() bool { return syscall.Kill(r.pid, 0) != nil })
			})
		})
	}
	wantError(t, open(t, "echo").Submit(&backend.Op{Kind: crash}), "rank 0", "its echo plugin",
		"exited with status 2", "a vendor's bug")
}

func TestALostPluginIsNamedUnderAWrapper(t *testing.T) {
	t.Setenv(loader.VarWrapper, `sh -c 'echo "banner for rank $GORUN_RANK"; "$1"; exit $?' wrapper`)
	r := open(t, "echo")
	_, result := startBlocking(t, r, nil, nil)
	if err := syscall.Kill(r.pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	wantError(t, result(), "exited with status 137", "banner for rank 0")
}

func TestTheHotPathDoesNotAllocate(t *testing.T) {
	onBothPaths(t, func(t *testing.T, r *rig, _ func() error) {
		op := &backend.Op{Kind: backend.Copy, Dst: r.shared(8), Src: r.shared(8)}
		// The count is the whole process's, and the agent in it checks the plugin's health twice a second.
		allocations := math.Inf(1)
		for try := 0; try < 20 && allocations > 0; try++ {
			allocations = testing.AllocsPerRun(10, func() { _ = r.Submit(op) })
		}
		if allocations > 0 {
			t.Errorf("Submit allocates %v times", allocations)
		}
	})
}

// BenchmarkPlugin measures what a plugin process adds, with a backend that does nothing.
func BenchmarkPlugin(b *testing.B) {
	op := &backend.Op{Kind: backend.AllReduce, Type: backend.Float32, Reduction: backend.Sum, Count: 2}
	b.Run("call", func(b *testing.B) {
		for r := open(b, "echo"); b.Loop(); {
			r.submit(*op)
		}
	})
	b.Run("queue", func(b *testing.B) {
		r := open(b, "queued")
		record := &backend.Op{Kind: backend.Record, Event: must(r.NewEvent())}
		var enqueueing time.Duration
		for b.Loop() {
			start := time.Now()
			err := errors.Join(r.Submit(op), r.Submit(record))
			enqueueing += time.Since(start)
			for done := false; !done && err == nil; {
				ipc.PatienceFor(2, r.member.Cores).Try(func() bool {
					done, err = r.Poll(record.Event)
					return done || err != nil
				})
			}
			if err != nil {
				b.Fatal(err)
			}
		}
		b.ReportMetric(float64(enqueueing.Nanoseconds())/float64(b.N), "ns/enqueue")
	})
}
