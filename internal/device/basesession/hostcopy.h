// A copy between two ranges of host memory, as a host function on a stream.
#ifndef GORUN_ACCEL_HOSTCOPY_H
#define GORUN_ACCEL_HOSTCOPY_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
	uint64_t dst, src;
	size_t size;
} host_copy;

// Returns NULL if memory runs out. run_host_copy frees the result.
static inline host_copy *new_host_copy(uint64_t dst, uint64_t src, size_t size) {
	host_copy *copy = malloc(sizeof *copy);
	if (copy)
		*copy = (host_copy){dst, src, size};
	return copy;
}

static inline void run_host_copy(void *data) {
	host_copy *copy = data;
	memmove((void *)(uintptr_t)copy->dst, (void *)(uintptr_t)copy->src, copy->size);
	free(copy);
}

#endif
