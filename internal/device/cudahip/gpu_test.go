//go:build cgo

package cudahip_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// rig is a session on the second device of a double, with a stream that a word can hold.
type rig struct {
	*cudahip.Session
	t      *testing.T
	stream backend.Stream
	word   backend.Buffer
	log    string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func onBothPlatforms(t *testing.T, test func(*rig)) {
	for _, vendor := range []string{discover.NVIDIA, discover.AMD} {
		t.Run(vendor, func(t *testing.T) {
			r := &rig{t: t, log: filepath.Join(t.TempDir(), "log")}
			fakevendor.Setenv(t, fakevendor.Config{Vendor: vendor, Devices: 2, Log: r.log})
			r.Session = must(must(cudahip.LoadDetected()).OpenSession(backend.Config{Device: 1}))
			r.stream = must(r.NewStream(backend.StreamConfig{}))
			page := must(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE,
				unix.MAP_SHARED|unix.MAP_ANONYMOUS))
			r.word = backend.Buffer{Space: backend.SharedMemory, Host: page[64:68], Size: 4}
			test(r)
			if err := errors.Join(r.Close(), unix.Munmap(page)); err != nil {
				t.Error(err)
			}
			if r.count("refused") > 0 || r.count("cuMemAlloc_v2", "hipMalloc") != r.count("cuMemFree_v2", "hipFree") {
				t.Errorf("a rule was broken or memory leaked: %+v", fakevendor.ReadLog(t, r.log))
			}
		})
	}
}

func (r *rig) count(names ...string) int {
	return len(slices.DeleteFunc(fakevendor.ReadLog(r.t, r.log), func(c fakevendor.Call) bool {
		return !slices.Contains(names, c.Name)
	}))
}

func (r *rig) submit(op backend.Op) {
	r.t.Helper()
	op.Stream = r.stream
	if err := r.Submit(&op); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) alloc(size int) backend.Buffer {
	return backend.Buffer{Space: backend.DeviceMemory, Addr: must(r.Alloc(size)), Size: size}
}

func (r *rig) hold()   { r.submit(backend.Op{Kind: backend.Await, Dst: r.word, Value: 1}) }
func (r *rig) resume() { (*atomic.Uint32)(unsafe.Pointer(&r.word.Host[0])).Store(1) }

func (r *rig) finish() {
	r.t.Helper()
	event := must(r.NewEvent())
	r.submit(backend.Op{Kind: backend.Record, Event: event})
	if err := r.Until(func() (bool, error) { return r.Poll(event) }); err != nil {
		r.t.Fatal(err)
	}
}

func host(data []byte) backend.Buffer { return backend.Buffer{Host: data, Size: len(data)} }

func TestHostCopiesKeepStreamOrderAndNeverBlock(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		const size = 17<<20 + 3
		in, middle, out, device := make([]byte, size), make([]byte, size), make([]byte, size), r.alloc(size)
		r.hold()
		r.submit(backend.Op{Kind: backend.Copy, Dst: device, Src: host(in)})
		r.submit(backend.Op{Kind: backend.Copy, Dst: host(middle), Src: device})
		r.submit(backend.Op{Kind: backend.Copy, Dst: host(out), Src: host(middle)})
		copy(in, bytes.Repeat([]byte("written late."), size/13+1))
		r.resume()
		r.finish()
		if !bytes.Equal(in, out) {
			r.t.Error("the copies did not run in stream order")
		}
	})
}

func TestFreeDoesNotWaitForABusyStream(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		buffer := r.alloc(8)
		r.hold()
		if err := r.Free(buffer.Addr); err != nil {
			r.t.Fatal(err)
		}
		if err := r.Free(buffer.Addr); err == nil {
			r.t.Error("a second Free succeeded")
		}
		r.resume()
		r.finish()
		r.alloc(8)
		if freed := r.count("cuMemFree_v2", "hipFree"); freed != 1 {
			r.t.Errorf("%d allocations were freed once the stream was idle, want 1", freed)
		}
	})
}

func TestAbortReleasesAwaitAndFailsPoll(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		event, cause := must(r.NewEvent()), errors.New("rank 3 left")
		r.hold()
		r.submit(backend.Op{Kind: backend.Record, Event: event})
		r.Abort(cause)
		if err := r.Device.Synchronize(r.stream); err != nil {
			r.t.Fatal(err)
		}
		if done, err := r.Poll(event); done || !errors.Is(err, cause) {
			r.t.Errorf("Poll gave %v, %v", done, err)
		}
	})
}

func TestCaptureSurvivesTheSessionsOwnCalls(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		a, b, event := r.alloc(4), r.alloc(4), must(r.NewEvent())
		r.submit(backend.Op{Kind: backend.Record, Event: event})
		graph := must(r.Device.Capture(r.stream, func() error {
			r.alloc(4)
			r.submit(backend.Op{Kind: backend.Wait, Event: event})
			r.submit(backend.Op{Kind: backend.Copy, Dst: b, Src: a})
			for want, ops := range map[error][]backend.Op{
				backend.ErrCapturing: {{Kind: backend.Record, Event: event}, {Kind: backend.Signal, Dst: r.word}},
				backend.ErrRefused:   {{Kind: backend.Copy, Dst: a, Src: host(make([]byte, 4))}},
			} {
				for _, op := range ops {
					op.Stream = r.stream
					if err := r.Submit(&op); !errors.Is(err, want) {
						r.t.Errorf("%s under capture: got %v, want %v", op.Kind, err, want)
					}
				}
			}
			return nil
		}))
		for _, text := range []string{"once", "more"} {
			got := make([]byte, 4)
			r.submit(backend.Op{Kind: backend.Copy, Dst: a, Src: host([]byte(text))})
			if err := r.Device.LaunchGraph(r.stream, graph); err != nil {
				r.t.Fatal(err)
			}
			r.submit(backend.Op{Kind: backend.Copy, Dst: host(got), Src: b})
			if r.finish(); string(got) != text {
				r.t.Errorf("replay gave %q, want %q", got, text)
			}
		}
	})
}

func TestExportNamesTheWholeAllocation(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		buffer := r.alloc(4096)
		op := backend.Op{Kind: backend.Export, Src: buffer.Slice(100, 8)}
		if err := r.Submit(&op); err != nil || op.Dst.Addr != buffer.Addr || op.Dst.Size != 4096 || op.Value == 0 {
			r.t.Errorf("got %+v, %v", op, err)
		}
		for _, bad := range []backend.Buffer{buffer.Slice(4000, 200),
			{Space: backend.DeviceMemory, Addr: 64, Size: 1}} {
			if err := r.Submit(&backend.Op{Kind: backend.Export, Src: bad}); !errors.Is(err, backend.ErrRefused) {
				r.t.Errorf("exporting %+v gave %v", bad, err)
			}
		}
	})
}

func TestUnusableDriver(t *testing.T) {
	for variable, want := range map[string]string{
		"GORUN_DOUBLE_RUNTIME_VERSION=11020":                                     "CUDA 11.2, which is too old",
		"CUDA_VISIBLE_DEVICES=":                                                  "no device is detected",
		"GORUN_CUDA_LIBRARY=/nowhere/cuda.so":                                    "No such file",
		"GORUN_CUDA_LIBRARY=" + filepath.Join(fakevendor.Dir(t), "libhiprtc.so"): "lacks cuMemAlloc_v2",
	} {
		t.Run(want, func(t *testing.T) {
			fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 1})
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
			_, err := cudahip.Load(cudahip.CUDA)
			if status := dlopen.Status(err); status.Ready || !strings.Contains(status.Reason, want) ||
				status.Remedy == "" {
				t.Errorf("got %+v", status)
			}
		})
	}
}

func TestTheDoublesExposeAMissingWait(t *testing.T) {
	onBothPlatforms(t, func(r *rig) {
		d, buffer, got := r.Device, r.alloc(1), r.word.Host[8:9]
		reader, written := must(r.NewStream(backend.StreamConfig{})), must(r.NewEvent())
		read := func() error {
			return errors.Join(d.Copy(reader, cudahip.HostAddress(got), buffer.Addr, 1), d.Synchronize(reader))
		}
		r.hold()
		if err := errors.Join(d.Fill(r.stream, buffer.Addr, 7, 1), d.Record(r.stream, written), read()); err != nil ||
			got[0] == 7 {
			r.t.Errorf("without a wait: %v, %v", got, err)
		}
		r.resume()
		if err := errors.Join(d.WaitEvent(reader, written), read()); err != nil || got[0] != 7 {
			r.t.Errorf("with a wait: %v, %v", got, err)
		}
	})
}
