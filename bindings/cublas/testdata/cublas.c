// The test double of cuBLAS, on the CUDA double's streams. It takes float32 and bfloat16.
#include <string.h>

#include "../../../internal/testutil/fakevendor/c/device.h"
#include "../cublas.h"

CUBLAS_FUNCTIONS(DL_PROTOTYPE)

enum { NOT_INITIALISED = 1, INVALID_VALUE = 7, NOT_SUPPORTED = 15 };

// A column-major matrix of rows × columns, after any transposition.
typedef struct {
	uint64_t addr;
	int type, leading, transposed, rows, columns;
} matrix;

typedef struct {
	matrix a, b, c;
	float alpha, beta;
} product;

static size_t element_size(const matrix *m) { return m->type == k_CUDA_R_32F ? 4 : 2; }
static size_t offset(const matrix *m, size_t row, size_t column) {
	return (m->transposed ? row * m->leading + column : column * m->leading + row) * element_size(m);
}
static size_t extent(const matrix *m) { return offset(m, m->rows - 1, m->columns - 1) + element_size(m); }
static bool valid(const matrix *m) { return m->leading >= (m->transposed ? m->columns : m->rows) && sim_on_device(m->addr, extent(m)); }

// A bfloat16 is the upper half of a float32.
static float load(const matrix *m, const char *memory, int row, int column) {
	float x = 0;
	memcpy((char *)&x + 4 - element_size(m), memory + offset(m, row, column), element_size(m));
	return x;
}

static void store(const matrix *m, char *memory, int row, int column, float x) {
	uint32_t bits;
	memcpy(&bits, &x, 4);
	if (element_size(m) == 2)
		bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
	memcpy(memory + offset(m, row, column), &bits, element_size(m));
}

static void multiply(void *data) {
	const product *p = data;
	char *a = sim_memory(p->a.addr, extent(&p->a)), *b = sim_memory(p->b.addr, extent(&p->b)), *c = sim_memory(p->c.addr, extent(&p->c));
	for (int column = 0; column < p->c.columns; column++)
		for (int row = 0; row < p->c.rows; row++) {
			float sum = 0;
			for (int i = 0; i < p->a.columns; i++)
				sum += load(&p->a, a, row, i) * load(&p->b, b, i, column);
			store(&p->c, c, row, column, p->alpha * sum + (p->beta ? p->beta * load(&p->c, c, row, column) : 0));
		}
}

// A handle points to its stream.
int cublasCreate_v2(uint64_t *handle) {
	*handle = (uintptr_t)sim_new(sizeof(uint64_t));
	return sim_current_device() >= 0 ? 0 : sim_refuse(NOT_INITIALISED, "%s without a context", __func__);
}

int cublasDestroy_v2(uint64_t handle) {
	sim_device_synchronize();
	return handle ? 0 : NOT_INITIALISED;
}

int cublasSetStream_v2(uint64_t handle, uint64_t stream) {
	if (!handle)
		return NOT_INITIALISED;
	*(uint64_t *)(uintptr_t)handle = stream;
	return 0;
}

const char *cublasGetStatusString(int status) { return status ? "refused by the test double" : "success"; }

int cublasGemmEx(uint64_t handle, int op_a, int op_b, int m, int n, int k, const void *alpha, uint64_t a, int type_a, int lda,
                 uint64_t b, int type_b, int ldb, const void *beta, uint64_t c, int type_c, int ldc, int compute, int algorithm) {
	if ((type_c != k_CUDA_R_32F && type_c != k_CUDA_R_16BF) || type_a != type_c || type_b != type_c || compute != k_CUBLAS_COMPUTE_32F ||
	    algorithm != k_CUBLAS_GEMM_DEFAULT)
		return NOT_SUPPORTED;
	product p = {{a, type_a, lda, op_a, m, k}, {b, type_b, ldb, op_b, k, n}, {c, type_c, ldc, 0, m, n}, *(const float *)alpha, *(const float *)beta};
	sim_stream *stream = sim_stream_find(*(uint64_t *)(uintptr_t)handle);
	if (!stream || !valid(&p.a) || !valid(&p.b) || !valid(&p.c))
		return sim_refuse(INVALID_VALUE, "%s with a bad stream or matrix", __func__);
	sim_enqueue(stream, __func__, extent(&p.c), multiply, &p, sizeof p);
	return 0;
}
