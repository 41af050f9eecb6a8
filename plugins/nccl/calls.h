// The table of NCCL's functions, and a C function for each that makes the device current around it.
#ifndef GORUN_NCCL_CALLS_H
#define GORUN_NCCL_CALLS_H

#include <limits.h>

#include "../../internal/device/cudahip/calls.h"
#include "api.h"

typedef struct {
	NCCL_FUNCTIONS(DL_FIELD)
	const gpu_device *device; // NULL until a session opens one
} nccl_table;

static inline const char *nccl_symbols(void) { return NCCL_FUNCTIONS(DL_NAME); }

#define NCCL_CALL(result, field, symbol, parameters, arguments) \
	static inline result nccl_##field(const nccl_table *f DL_AFTER_TABLE parameters) { \
		if (!f->device) \
			return f->field arguments; \
		gpu_thread before = gpu_enter(f->device); \
		result value = f->field arguments; \
		gpu_leave(f->device, before); \
		return value; \
	}
NCCL_FUNCTIONS(NCCL_CALL)

// The first release with non-blocking communicators, 2.14.
enum { NCCL_OLDEST = 21400 };

static inline int nccl_init_nonblocking(const nccl_table *f, nccl_handle *comm, int size, const nccl_id *id, int rank) {
	// INT_MIN leaves a setting to NCCL. The name keeps gorun's probe from counting the operations a second time.
	nccl_config config = {
		sizeof config, NCCL_CONFIG_MAGIC, NCCL_OLDEST, 0, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, "gorun"};
	return nccl_init(f, comm, size, *id, rank, &config);
}

static inline int nccl_state(const nccl_table *f, nccl_handle comm) {
	int state = 0;
	return f->async_error(comm, &state) ?: state;
}

#endif
