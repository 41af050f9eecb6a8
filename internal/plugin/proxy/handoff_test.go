//go:build cgo

package proxy_test

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func init() {
	served["device"] = deviceOnly{}
	backend.Register("device", deviceOnly{})
}

// deviceOnly is the GPU layer with no communication.
type deviceOnly struct{ echo }

type deviceSession struct{ *cudahip.Session }

func (deviceOnly) Describe() backend.Description {
	d := cudahip.Describe()
	d.Name, d.DeviceMemory, d.Capabilities = "device", true,
		append(d.Capabilities, backend.Capability{Kind: backend.Batch})
	return d
}

func (deviceOnly) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	s, err := must(cudahip.LoadDetected()).OpenSession(config)
	return deviceSession{s}, err
}

func (deviceSession) Join(context.Context, backend.Group) (backend.Comm, error) { return 0, nil }
func (deviceSession) Leave(backend.Comm) error                                  { return nil }

// program is a rank with a device of its own, on a test double.
type program struct {
	*rig
	own    *cudahip.Session
	stream backend.Stream
	log    string
}

func onBothVendors(t *testing.T, test func(*testing.T, *program)) {
	for _, vendor := range []string{discover.NVIDIA, discover.AMD} {
		t.Run(vendor, func(t *testing.T) {
			p := &program{log: filepath.Join(t.TempDir(), "log")}
			fakevendor.Setenv(t, fakevendor.Config{Vendor: vendor, Devices: 1, Log: p.log})
			p.rig = open(t, "device")
			p.own = must(must(cudahip.LoadDetected()).OpenSession(backend.Config{}))
			p.stream = must(p.own.NewStream(backend.StreamConfig{}))
			test(t, p)
			if err := errors.Join(p.Close(), p.own.Close()); err != nil {
				t.Error(err)
			}
			if p.calls("refused") > 0 {
				t.Errorf("a rule of the driver was broken: %+v", fakevendor.ReadLog(t, p.log))
			}
		})
	}
}

func (p *program) calls(names ...string) int {
	return len(slices.DeleteFunc(fakevendor.ReadLog(p.t, p.log), func(c fakevendor.Call) bool {
		return !slices.Contains(names, c.Name)
	}))
}

func (p *program) allocOwn(size int) backend.Buffer {
	return backend.Buffer{Space: backend.DeviceMemory, Caller: true, Addr: must(p.own.Device.Alloc(size)), Size: size}
}

func (p *program) onOwnStream(op backend.Op) {
	p.t.Helper()
	op.Stream = p.stream
	if err := p.own.Submit(&op); err != nil {
		p.t.Fatal(err)
	}
}

func (p *program) read(b backend.Buffer) []byte {
	data, event := make([]byte, b.Size), must(p.own.NewEvent())
	p.onOwnStream(backend.Op{Kind: backend.Copy, Dst: backend.Buffer{Host: data, Size: b.Size}, Src: b})
	p.onOwnStream(backend.Op{Kind: backend.Record, Event: event})
	if err := p.own.Until(func() (bool, error) { return p.own.Poll(event) }); err != nil {
		p.t.Fatal(err)
	}
	return data
}

func (p *program) fill(b backend.Buffer, value byte) {
	if err := p.own.Device.Fill(p.stream, b.Addr, value, b.Size); err != nil {
		p.t.Fatal(err)
	}
}

func (p *program) copyOp(dst, src backend.Buffer) *backend.Op {
	return &backend.Op{Kind: backend.Copy, Stream: p.stream, CallerStream: true, Dst: dst, Src: src}
}

func TestThePluginWorksInTheOrderOfTheProgramsStream(t *testing.T) {
	onBothVendors(t, func(t *testing.T, p *program) {
		whole, hold := p.allocOwn(4096), p.shared(4)
		src, dst := whole.Slice(100, 50), whole.Slice(1000, 50)
		for round := range byte(5) {
			p.onOwnStream(backend.Op{Kind: backend.Await, Dst: hold, Value: uint64(round + 1)})
			p.fill(src, round+1)
			p.submit(*p.copyOp(dst, src))
			p.fill(src, 0)
			event := must(p.NewEvent())
			p.submit(backend.Op{Kind: backend.Record, Stream: p.stream, CallerStream: true, Event: event})
			if err := p.finish(must(p.NewStream(backend.StreamConfig{}))); err != nil {
				t.Fatal(err)
			}
			if must(p.Poll(event)) {
				t.Error("the plugin did not wait for the program's stream")
			}
			word(hold, 0).Add(1)
			if got := p.read(dst); !bytes.Equal(got, bytes.Repeat([]byte{round + 1}, 50)) || p.await(event) != nil {
				t.Fatalf("round %d: got %v", round, got)
			}
		}
		if imports := p.calls("cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle"); imports != 1 {
			t.Errorf("one allocation was imported %d times", imports)
		}
	})
}

func TestFreedMemoryIsNotMistakenOrKept(t *testing.T) {
	onBothVendors(t, func(t *testing.T, p *program) {
		use := func(b backend.Buffer, value byte) {
			p.fill(b.Slice(0, 8), value)
			p.submit(*p.copyOp(b.Slice(8, 8), b.Slice(0, 8)))
			if got := p.read(b.Slice(8, 1)); got[0] != value {
				t.Fatalf("got %d, want %d", got[0], value)
			}
		}
		for value := range byte(3) {
			b := p.allocOwn(16)
			if use(b, value+1); p.own.Device.Free(b.Addr) != nil {
				t.Fatal("Free failed")
			}
		}
		for i := range 300 {
			use(p.allocOwn(16), byte(i))
		}
		// The plugin unmaps only while its streams are idle.
		eventually(t, "old imports are dropped", func() bool {
			use(p.allocOwn(16), 1)
			return p.calls("cuIpcOpenMemHandle_v2", "hipIpcOpenMemHandle")-p.calls("cuIpcCloseMemHandle",
				"hipIpcCloseMemHandle") <= 256
		})
	})
}

func TestCaptureIsRefusedWithTheRemedy(t *testing.T) {
	onBothVendors(t, func(t *testing.T, p *program) {
		a, b, event := p.allocOwn(4), p.allocOwn(4), must(p.NewEvent())
		must(p.own.Device.Capture(p.stream, func() error {
			err := p.Submit(p.copyOp(b, a))
			if wantError(t, err, "captured", "--placement rank"); !errors.Is(err, backend.ErrRefused) {
				t.Errorf("got %v", err)
			}
			if err := p.Submit(&backend.Op{Kind: backend.Record, Stream: p.stream,
				CallerStream: true, Event: event}); !errors.Is(err, backend.ErrCapturing) {
				t.Errorf("Record gave %v", err)
			}
			return nil
		}))
		p.fill(a, 7)
		if p.submit(*p.copyOp(b, a)); p.read(b)[0] != 7 {
			t.Error("the session did not go on")
		}
	})
}

func TestALostPluginReleasesTheProgramsStream(t *testing.T) {
	onBothVendors(t, func(t *testing.T, p *program) {
		a := p.allocOwn(4)
		p.submit(backend.Op{Kind: backend.Await, Stream: p.stream, CallerStream: true, Dst: p.shared(4), Value: 1})
		if err := syscall.Kill(p.pid, syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		p.read(a)
		wantError(t, p.Submit(p.copyOp(a, a)), "was killed by SIGKILL")
	})
}

func TestOwnMemoryNeedsALinkedBackendOfTheVendor(t *testing.T) {
	r := open(t, "queued")
	for want, op := range map[string]backend.Op{
		"must link a backend": {Kind: backend.Copy,
			Dst: backend.Buffer{Space: backend.DeviceMemory, Caller: true, Size: 1}},
		"--placement rank": {Kind: backend.Copy, CallerStream: true},
	} {
		err := r.Submit(&op)
		if wantError(t, err, want); !errors.Is(err, backend.ErrRefused) {
			t.Errorf("got %v", err)
		}
	}
}
