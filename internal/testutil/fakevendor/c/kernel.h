// How a test gives the CUDA and HIP doubles a host version of a kernel: the
// library that GORUN_DOUBLE_KERNELS names, or else sdma-kernels.so beside the
// doubles, exports one of these under the kernel's name.
#ifndef GORUN_DOUBLE_KERNEL_H
#define GORUN_DOUBLE_KERNEL_H

#include <stddef.h>
#include <stdint.h>

enum { DOUBLE_MAX_ARGUMENTS = 128 };

typedef struct {
	// The bytes in each parameter, up to 8. The list ends at the first 0.
	unsigned char sizes[DOUBLE_MAX_ARGUMENTS];
	// Does the work of a whole launch. memory turns a device range into a
	// pointer, and ends the process if the device could not reach the range.
	void (*run)(const uint64_t *arguments, void *(*memory)(uint64_t addr, size_t size));
} double_kernel;

#endif
