//go:build cgo

package vendors

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/backendtest"
	"github.com/gorun-hpc/gorun/plugins/ncclkit"
)

// relative is the double in fakevendor/c/relative.c. Its communicators block.
var relative = library{"RELATIVE", discover.NVIDIA, "nccl", func() backend.Backend { return relativeBackend{} }}

func relativeTable() ncclkit.Table {
	return ncclkit.Table{
		Search: ncclkit.Search{
			Name: "RELATIVE", Variable: "GORUN_RELATIVE_LIBRARY", Sonames: []string{"librelative.so"},
		},
		Prefix: "rel", IDSize: 136,
		Names: map[string]string{
			"GetUniqueId": "relGetCliqueId", "CommInitRank": "relInitComms", "CommDestroy": "relDestroyComms",
			"CommAbort": "relAbortComm", "CommGetAsyncError": "relGetCommAsyncError",
			"GetVersion": "", "GetErrorString": "", "GetLastError": "", "ReduceScatter": "",
		},
		Types:      map[backend.Type]int{backend.Uint8: 0x20, backend.Int32: 0x12, backend.Float32: 0x32},
		Reductions: map[backend.Reduction]int{backend.Sum: 1, backend.Min: 2, backend.Max: 3},
		CreateComm: func(f ncclkit.Function, comm *uint64, id []byte, size, rank, device int32) int {
			return f.Call(comm, 1, &device, &rank, size, id)
		},
		DestroyComm: func(f ncclkit.Function, comm uint64) int { return f.Call(&comm, 1) },
		AsyncError:  func(f ncclkit.Function, comm uint64) int { return f.Call(comm) },
	}
}

type relativeBackend struct{}

func (relativeBackend) Describe() backend.Description {
	d := cudahip.Describe()
	d.Name = "relative"
	return relativeTable().Describe(d)
}

func (relativeBackend) Probe(context.Context, map[string]string) backend.Status {
	_, err := relativeTable().Load()
	return ncclkit.Status(err)
}

func (relativeBackend) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	device := must(must(cudahip.LoadDetected()).OpenSession(config))
	return must(relativeTable().Load()).NewSession(config, gpu{device}), nil
}

type gpu struct{ *cudahip.Session }

func (g gpu) Enter() func() {
	before := g.Device.Enter()
	return func() { g.Device.Leave(before) }
}

func TestTheKitServesALibraryThatDiffersFromNCCL(t *testing.T) {
	fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 2})
	d := relativeBackend{}.Describe()
	if !d.Supports(backend.AllReduce, backend.Int32, backend.Min) || !d.Supports(backend.Barrier, 0, 0) ||
		d.Supports(backend.AllReduce, backend.Int64, backend.Min) ||
		d.Supports(backend.AllReduce, backend.Int32, backend.Avg) ||
		d.Supports(backend.ReduceScatter, backend.Int32, backend.Min) {
		t.Errorf("the capabilities are %v", d.Capabilities)
	}
	backendtest.Run(t, relativeBackend{}, backendtest.Options{Ranks: 2})
}

func TestAnAbortEndsACallThatBlocksInTheLibrary(t *testing.T) {
	t.Setenv("GORUN_DOUBLE_NEVER_CONNECT", "0")
	pair, cause := openPair(t, relative), errors.New("rank 1 left")
	loneBarrier(t, pair)
	t.Setenv("GORUN_DOUBLE_NEVER_CONNECT", "1")
	await := func(call string) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			if strings.Contains(string(must(os.ReadFile(pair[0].log))), " "+call+" ") {
				return
			}
			if time.Now().After(deadline) {
				t.Errorf("the double never logged %s", call)
				return
			}
		}
	}
	var submit sync.WaitGroup
	submit.Go(func() {
		if err := pair[0].Submit(&backend.Op{Kind: backend.Barrier, Comm: 1}); !errors.Is(err, cause) {
			t.Errorf("Submit gave %v", err)
		}
	})
	await("connect")
	pair[0].Abort(cause)
	submit.Wait()
	await("ncclCommAbort")
}

func TestAWrongTableIsExplained(t *testing.T) {
	fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 1})
	for want, spoil := range map[string]func(*ncclkit.Table){
		"IDSize is 4108":             func(t *ncclkit.Table) { t.IDSize = 4108 },
		`"Allreduce" is in Names`:    func(t *ncclkit.Table) { t.Names["Allreduce"] = "" },
		"Send has no name":           func(t *ncclkit.Table) { t.Names["Send"] = "" },
		"neither Int8 nor Uint8":     func(t *ncclkit.Table) { delete(t.Types, backend.Uint8) },
		"has no Sonames":             func(t *ncclkit.Table) { t.Search.Sonames = nil },
		".so lacks relReduceScatter": func(t *ncclkit.Table) { delete(t.Names, "ReduceScatter") },
	} {
		table := relativeTable()
		spoil(&table)
		if _, err := table.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The GPU check nccl-kit runs this module over real NCCL.
func TestAModuleMadeFromTheKitPassesTheCheck(t *testing.T) {
	doubles := fakevendor.Dir(t)
	n := newNode(t, relative, 1, discover.VarCUDA+"=0",
		"GORUN_KIT_LIBRARY="+filepath.Join(doubles, "libnccl.so.2"),
		"GORUN_KIT_RUNTIME="+filepath.Join(doubles, "libcuda.so.1"))
	rows := "^(copy|allreduce|stream order|abort)$"
	if testutil.Long() {
		rows = ""
	}
	n.succeeds("plugin", "check", "-np", "2", "--share-devices", "--only", rows,
		testutil.Make(t, "build/gpu/gorun-plugin-kit"))
	if log := string(must(os.ReadFile(n.log))); !strings.Contains(log, "ncclAllReduce") ||
		strings.Contains(log, "refused") {
		t.Error("the double saw no allreduce, or refused a call")
	}
}
