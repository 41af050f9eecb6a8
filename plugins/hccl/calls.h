// The tables of AscendCL's and HCCL's functions, and a C function for each.
#ifndef GORUN_HCCL_CALLS_H
#define GORUN_HCCL_CALLS_H

#include "../../internal/device/basesession/hostcopy.h"
#include "api.h"

typedef struct {
	ACL_FUNCTIONS(DL_FIELD)
} acl_table;
typedef struct {
	HCCL_FUNCTIONS(DL_FIELD)
} hccl_table;

static inline const char *acl_symbols(void) {
	return ACL_CONTEXT_FUNCTIONS(DL_NAME) ACL_RUNTIME_FUNCTIONS(DL_NAME) ACL_OPTIONAL_FUNCTIONS(DL_OPTIONAL_NAME);
}
static inline const char *hccl_symbols(void) { return HCCL_FUNCTIONS(DL_NAME); }

#define ACL_CALL(result, field, symbol, parameters, arguments) DL_CALL(acl_table, acl_##field, result, field, parameters, arguments)
#define HCCL_CALL(result, field, symbol, parameters, arguments) DL_CALL(hccl_table, hccl_##field, result, field, parameters, arguments)
ACL_FUNCTIONS(ACL_CALL)
HCCL_FUNCTIONS(HCCL_CALL)

static inline int acl_host_copy(const acl_table *f, acl_handle stream, acl_handle dst, acl_handle src, size_t size) {
	host_copy *copy = new_host_copy(dst, src, size);
	if (!copy)
		return k_ACL_ERROR_RT_MEMORY_ALLOCATION;
	int code = f->stream_call ? f->stream_call(stream, run_host_copy, copy) : f->stream_synchronize(stream);
	if (code)
		free(copy);
	else if (!f->stream_call)
		run_host_copy(copy);
	return code;
}

#endif
