package cublas_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/gorun-hpc/gorun/bindings/cublas"
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// staging is outside any goroutine's stack, as the device layer requires.
var staging [12]float32

func TestRowMajorProducts(t *testing.T) {
	fakevendor.Setenv(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 1})
	t.Setenv("GORUN_CUBLAS_LIBRARY", filepath.Join(fakevendor.Dir(t), "libcublas.so.12"))
	m, err := cublas.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	runtime, err := cudahip.Load(cudahip.CUDA)
	if err != nil {
		t.Fatal(err)
	}
	device, err := runtime.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	host := cudahip.HostAddress(unsafe.Slice((*byte)(unsafe.Pointer(&staging)), 1))
	upload := func(values ...float32) uintptr {
		addr, err := device.Alloc(4 * copy(staging[:], values))
		if err := errors.Join(err, device.Copy(0, addr, host, 4*len(values)), device.Synchronize(0)); err != nil {
			t.Fatal(err)
		}
		return uintptr(addr)
	}
	a, aTransposed := upload(1, 2, 3, 4, 5, 6), upload(1, 4, 2, 5, 3, 6)
	b, bTransposed := upload(1, 0, 2, 0, 0, 1, 0, 2, 1, 1, 1, 1), upload(1, 0, 1, 0, 1, 1, 2, 0, 1, 0, 2, 1)
	product := []float32{4, 5, 5, 7, 10, 11, 14, 16}
	for name, c := range map[string]struct {
		cublas.Product
		want []float32
	}{
		"plain":        {cublas.Product{A: a, B: b}, product},
		"A transposed": {cublas.Product{A: aTransposed, TransposeA: true, B: b}, product},
		"B transposed": {cublas.Product{A: a, B: bTransposed, TransposeB: true}, product},
		"accumulated": {cublas.Product{A: a, B: b, Scale: 2, Accumulate: true},
			[]float32{9, 11, 11, 15, 21, 23, 29, 33}},
	} {
		c.Type, c.M, c.N, c.K, c.C = backend.Float32, 2, 4, 3, upload(1, 1, 1, 1, 1, 1, 1, 1)
		if err := errors.Join(m.Multiply(0, c.Product), device.Copy(0, host, uint64(c.C), 32),
			device.Synchronize(0)); err != nil {
			t.Fatal(err)
		}
		if got := staging[:8]; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	for want, p := range map[string]cublas.Product{"cannot multiply int32": {Type: backend.Int32},
		"must be from 1": {Type: backend.Float32}} {
		if err := m.Multiply(0, p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
