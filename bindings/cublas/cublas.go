// Package cublas enqueues matrix products with cuBLAS, which it opens with dlopen.
// It gives a Go program computation to overlap with collectives, on the streams of package ccl.
// It needs cgo.
package cublas

/*
#include "cublas.h"

typedef struct { CUBLAS_FUNCTIONS(DL_FIELD) } cublas_table;
static const char *cublas_symbols(void) { return CUBLAS_FUNCTIONS(DL_NAME); }

static int create(const cublas_table *f, uint64_t *handle) { return f->create(handle); }
static int destroy(const cublas_table *f, uint64_t handle) { return f->destroy(handle); }
static const char *status_string(const cublas_table *f, int status) { return f->status_string(status); }

// cuBLAS is column-major, and so computes a row-major product as C' = B'A'.
static int multiply(const cublas_table *f, uint64_t handle, uint64_t stream, uint64_t c, uint64_t a, uint64_t b,
                    int m, int n, int k, int transpose_a, int transpose_b, int type, float alpha, float beta) {
	int status = f->set_stream(handle, stream);
	if (status)
		return status;
	return f->gemm(handle, transpose_b ? k_CUBLAS_OP_T : k_CUBLAS_OP_N, transpose_a ? k_CUBLAS_OP_T : k_CUBLAS_OP_N,
	               n, m, k, &alpha, b, type, transpose_b ? k : n, a, type, transpose_a ? m : k, &beta, c, type, n,
	               k_CUBLAS_COMPUTE_32F, k_CUBLAS_GEMM_DEFAULT);
}
*/
import "C"

import (
	"fmt"
	"math"
	"os"
	"sync"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Product is C = Scale·A·B, on dense row-major matrices in device memory.
// C is M×N, A is M×K and B is K×N. Sums are kept in float32.
type Product struct {
	// Type is Float16, BFloat16 or Float32.
	Type    backend.Type
	M, N, K int
	C, A, B uintptr
	// TransposeA says that A is stored as K×M, and TransposeB that B is stored as N×K.
	TransposeA, TransposeB bool
	// Scale is taken as 1 if it is 0.
	Scale float32
	// Accumulate adds the product to C.
	Accumulate bool
}

// Multiplier is cuBLAS on one device. Its methods may be called concurrently.
type Multiplier struct {
	device *cudahip.Device
	mu     sync.Mutex
	table  C.cublas_table
	handle C.uint64_t
}

var dataTypes = map[backend.Type]C.int{
	backend.Float16: C.k_CUDA_R_16F, backend.BFloat16: C.k_CUDA_R_16BF, backend.Float32: C.k_CUDA_R_32F,
}

// Open loads cuBLAS for an NVIDIA device, by its number among the visible ones.
func Open(ordinal int) (*Multiplier, error) {
	runtime, err := cudahip.Load(cudahip.CUDA)
	if err != nil {
		return nil, fmt.Errorf("gemm: matrix products need an NVIDIA GPU: %w", err)
	}
	search := dlopen.Search{
		Name: "cuBLAS", Variable: "GORUN_CUBLAS_LIBRARY", Install: "install the CUDA toolkit",
		Sonames: []string{"libcublas.so.13", "libcublas.so.12", "libcublas.so.11"},
		PipDirs: []string{"nvidia/cu13/lib", "nvidia/cublas/lib"},
		Dirs:    []string{os.Getenv("CUDA_HOME") + "/lib64", "/usr/local/cuda/lib64"},
	}
	library, err := search.Open()
	if err != nil {
		return nil, fmt.Errorf("gemm: %w", err)
	}
	m := &Multiplier{}
	if err := dlopen.Bind(unsafe.Pointer(&m.table), C.GoString(C.cublas_symbols()), library); err != nil {
		return nil, fmt.Errorf("gemm: %w", search.Unusable(err))
	}
	if m.device, err = runtime.Open(ordinal); err != nil {
		return nil, fmt.Errorf("gemm: %w", err)
	}
	defer m.device.Leave(m.device.Enter())
	if err := m.check("start cuBLAS", C.create(&m.table, &m.handle)); err != nil {
		return nil, err
	}
	return m, nil
}

// Multiply enqueues the product on a stream of this process. The first product
// of a shape loads its kernel, which may wait for all work on the device: run
// each shape once before enqueueing operations that wait for other ranks.
func (m *Multiplier) Multiply(stream uintptr, p Product) error {
	dataType, known := dataTypes[p.Type]
	if !known {
		return fmt.Errorf("gemm: cannot multiply %s: use float16, bfloat16 or float32", p.Type)
	}
	if min(p.M, p.N, p.K) < 1 || max(p.M, p.N, p.K) > math.MaxInt32 {
		return fmt.Errorf("gemm: M, N and K must be from 1 to %d, not %d, %d and %d", math.MaxInt32, p.M, p.N, p.K)
	}
	if p.Scale == 0 {
		p.Scale = 1
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.device.Leave(m.device.Enter())
	return m.check("multiply", C.multiply(&m.table, m.handle, C.uint64_t(stream),
		C.uint64_t(p.C), C.uint64_t(p.A), C.uint64_t(p.B), C.int(p.M), C.int(p.N), C.int(p.K),
		flag(p.TransposeA), flag(p.TransposeB), dataType, C.float(p.Scale), C.float(flag(p.Accumulate))))
}

// Close frees cuBLAS's memory. It waits for all work on the device.
func (m *Multiplier) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	handle := m.handle
	if handle == 0 {
		return nil
	}
	m.handle = 0
	defer m.device.Leave(m.device.Enter())
	return m.check("stop cuBLAS", C.destroy(&m.table, handle))
}

func (m *Multiplier) check(step string, status C.int) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("gemm: %s: %s (status %d)", step, C.GoString(C.status_string(&m.table, status)), status)
}

func flag(set bool) C.int {
	if set {
		return 1
	}
	return 0
}
