// reduce.cu as host functions, for the CUDA and HIP test doubles. One thread does a whole launch.
#include "kernel.h"

#define KERNEL static
#define HELPER static inline
#define THREAD 0ULL
#define THREADS 1ULL
#define UNROLLED
#define ROLLED
// The build traps on a misaligned access, as a GPU would.
typedef struct {
	_Alignas(16) char bytes[16];
} vector;

#define KERNEL_NAME(type) host_##type
#include "reduce.cu"

#define EXPORT(type, T, Sum, widen, narrow) \
	static void run_##type(const uint64_t *a, void *(*memory)(uint64_t, size_t)) { \
		size_t size = a[4] * sizeof(T); \
		host_##type(memory(a[0], size), memory(a[1], size), memory(a[2], (a[5] - 2) * a[3] + size), a[3], a[4], a[5], a[6], a[7]); \
	} \
	const double_kernel reduce_##type = {.sizes = {8, 8, 8, 8, 8, 4, 4, 4}, .run = run_##type};

ELEMENT_TYPES(EXPORT)
