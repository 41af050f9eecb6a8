//go:build cgo

// Package vendors tests the nccl and hccl backends, through their cgo code, on the test doubles.
package vendors

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/hccl"
	"github.com/gorun-hpc/gorun/plugins/nccl"
)

// library is a vendor's collective library, and the backend that drives it.
type library struct {
	name, vendor, backend string
	new                   func() backend.Backend
}

var libraries = []library{
	{"NCCL", discover.NVIDIA, "nccl", nccl.New}, {"RCCL", discover.AMD, "nccl", nccl.New},
	{"HCCL", discover.Ascend, "hccl", hccl.New},
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the doubles' streams run late, so jobs mostly wait
	m.Run()
}

func forEachLibrary(t *testing.T, test func(*testing.T, library), others ...library) {
	for _, l := range slices.Concat(libraries, others) {
		t.Run(l.name, func(t *testing.T) { test(t, l) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rank is a session in this process, with its host.
type rank struct {
	backend.Session
	host  backend.Host
	group backend.Group
	log   string
}

// openPair opens two ranks. It closes them at the end, and fails if a rule was broken.
func openPair(t *testing.T, l library) (pair [2]rank) {
	log := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(log, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	fakevendor.Setenv(t, fakevendor.Config{Vendor: l.vendor, Devices: 2, Log: log})
	job := launchertest.Local(t, 2)
	for i := range pair {
		m := must(rankconn.Join(t.Context(), job.Place(i)))
		config := m.Config()
		config.Device = i
		group := backend.Group{ID: 7, Members: []int{0, 1}, Rank: i}
		pair[i] = rank{must(l.new().Open(t.Context(), config)), m, group, log}
		t.Cleanup(func() {
			if err := errors.Join(pair[i].Close(), m.Close()); err != nil {
				t.Error(err)
			}
			refused := func(c fakevendor.Call) bool { return c.Name == "refused" }
			if slices.ContainsFunc(fakevendor.ReadLog(t, log), refused) {
				t.Error("the double refused a call")
			}
		})
	}
	return pair
}

// loneBarrier returns an event of rank 0 behind a barrier that rank 1 never enters.
func loneBarrier(t *testing.T, pair [2]rank) backend.Event {
	var peer sync.WaitGroup
	peer.Go(func() { must(pair[1].Join(t.Context(), pair[1].group)) })
	s := pair[0]
	comm := must(s.Join(t.Context(), s.group))
	stream, event := must(s.NewStream(backend.StreamConfig{})), must(s.NewEvent())
	peer.Wait()
	for _, kind := range []backend.Kind{backend.Barrier, backend.Record} {
		if err := s.Submit(&backend.Op{Kind: kind, Comm: comm, Stream: stream, Event: event}); err != nil {
			t.Fatal(err)
		}
	}
	return event
}

func TestJoinEndsWhenAPeerNeverEntersTheLibrary(t *testing.T) {
	forEachLibrary(t, func(t *testing.T, l library) {
		for _, how := range []string{"cancel", "abort"} {
			t.Run(how, func(t *testing.T) {
				pair, cause := openPair(t, l), errors.New("rank 1 left")
				ctx, cancel := context.WithCancelCause(t.Context())
				defer cancel(nil)
				go func() {
					must(pair[1].host.Exchange(t.Context(), l.backend+"/id/7", pair[1].group.Members, nil))
					time.Sleep(50 * time.Millisecond)
					map[string]func(error){"cancel": cancel, "abort": pair[0].Abort}[how](cause)
				}()
				if _, err := pair[0].Join(ctx, pair[0].group); !errors.Is(err, cause) {
					t.Errorf("Join gave %v", err)
				}
			})
		}
	}, relative)
}

func TestCloseDoesNotWaitForPeers(t *testing.T) {
	forEachLibrary(t, func(t *testing.T, l library) {
		pair := openPair(t, l)
		event := loneBarrier(t, pair)
		if err := pair[0].Close(); err != nil {
			t.Error(err)
		}
		if done, err := pair[0].Poll(event); done || err == nil {
			t.Errorf("after Close, Poll gave %v, %v", done, err)
		}
	}, relative)
}

func TestPollReportsBackgroundErrors(t *testing.T) {
	forEachLibrary(t, func(t *testing.T, l library) {
		t.Setenv("GORUN_DOUBLE_ASYNC_ERROR", "0")
		pair := openPair(t, l)
		event := loneBarrier(t, pair)
		t.Setenv("GORUN_DOUBLE_ASYNC_ERROR", "6")
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Microsecond) {
			if done, err := pair[0].Poll(event); done || err != nil {
				if done || !strings.HasPrefix(err.Error(), l.name) {
					t.Errorf("Poll gave %v, %v", done, err)
				}
				return
			}
		}
		t.Error("Poll never failed")
	}, relative)
}

func TestProbe(t *testing.T) {
	forEachLibrary(t, func(t *testing.T, l library) {
		variable := "GORUN_" + l.name + "_LIBRARY"
		cases := map[string]string{
			"UNRELATED=":                  "",
			variable + "=/nowhere/lib.so": "/nowhere/lib.so: cannot open shared object file",
			variable + "=" + filepath.Join(fakevendor.Dir(t), "libhiprtc.so"): "libhiprtc.so lacks ",
			variable + "=" + filepath.Join(fakevendor.Dir(t), "built"):        "file too short",
		}
		if l.backend == "nccl" {
			cases["GORUN_DOUBLE_NCCL_VERSION=21304"] = "is " + l.name + " 2.13.4, which is too old"
			cases["GORUN_DOUBLE_NCCL_VERSION=2708"] = "is " + l.name + " 2.7.8, which is too old"
		}
		for pair, want := range cases {
			t.Run("", func(t *testing.T) {
				fakevendor.Setenv(t, fakevendor.Config{Vendor: l.vendor, Devices: 1})
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
				status := l.new().Probe(t.Context(), nil)
				if want == "" && (!status.Ready || status.Libraries[1].Name != l.name) ||
					want != "" && (status.Ready || !strings.Contains(status.Reason, want) ||
						!strings.Contains(status.Remedy, variable)) {
					t.Errorf("with %s: %+v", pair, status)
				}
			})
		}
	})
}

func TestHCCLDeclaresItsChipsLimits(t *testing.T) {
	for soc, want := range map[string]string{
		"Ascend910B": "[false false]", "Ascend910ProA": "[false false]", "Ascend910B2C": "[true false]",
		"Ascend910_9391": "[true false]", "Ascend950PR_9599": "[true true]", "Ascend999": "[false false]",
	} {
		fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.Ascend, Devices: 1})
		t.Setenv("GORUN_DOUBLE_SOC", soc)
		b := hccl.New()
		if err := must(b.Open(t.Context(), backend.Config{})).Close(); err != nil {
			t.Error(err)
		}
		d := b.Describe()
		reduces := func(t backend.Type, r backend.Reduction) bool { return d.Supports(backend.AllReduce, t, r) }
		got := fmt.Sprint([]bool{reduces(backend.BFloat16, backend.Sum), reduces(backend.Float64, backend.Sum)})
		if got != want {
			t.Errorf("%s sums bfloat16 and float64: %s, want %s", soc, got, want)
		}
		if reduces(backend.BFloat16, backend.Prod) || reduces(backend.Uint8, backend.Sum) ||
			reduces(backend.Float32, backend.Avg) {
			t.Errorf("%s declares what no chip has", soc)
		}
	}
}
