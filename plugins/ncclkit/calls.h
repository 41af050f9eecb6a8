// The table of the library's functions, and a C function for each.
#ifndef GORUN_NCCL_CALLS_H
#define GORUN_NCCL_CALLS_H

#include <limits.h>

#include "api.h"

typedef struct {
	NCCL_FUNCTIONS(DL_FIELD)
} nccl_table;

static inline const char *nccl_symbols(void) { return NCCL_FUNCTIONS(DL_NAME); }

#define NCCL_CALL(result, field, symbol, parameters, arguments) \
	DL_CALL(nccl_table, nccl_##field, result, field, parameters, arguments)
NCCL_FUNCTIONS(NCCL_CALL)

// Holds any library's id. As an argument it stands for every struct of more than 16 bytes that
// it starts with: amd64 passes those alone on the stack, and arm64 by a pointer to a copy.
typedef struct {
	_Alignas(8) char bytes[1024];
} any_id;

static inline int nccl_any_unique_id(const nccl_table *f, any_id *id) { return f->unique_id((nccl_id *)id); }

static inline int nccl_create_blocking(const nccl_table *f, nccl_handle *comm, int size, const any_id *id, int rank) {
	int (*init)(nccl_handle *, int, any_id, int) = (void *)f->init_blocking;
	return init(comm, size, *id, rank);
}

// The first release with non-blocking communicators, 2.14.
enum { NCCL_OLDEST = 21400 };

static inline int nccl_create_nonblocking(const nccl_table *f, nccl_handle *comm, int size, const any_id *id, int rank) {
	// INT_MIN leaves a setting to NCCL. The name keeps gorun's probe from counting the operations a second time.
	nccl_config config = {
		sizeof config, NCCL_CONFIG_MAGIC, NCCL_OLDEST, 0, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, "gorun"};
	int (*init)(nccl_handle *, int, any_id, int, void *) = (void *)f->init;
	return init(comm, size, *id, rank, &config);
}

static inline int nccl_state(const nccl_table *f, nccl_handle comm) {
	int state = 0;
	return f->async_error(comm, &state) ?: state;
}

#endif
