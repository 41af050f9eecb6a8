// The test double of AscendCL.
#include <stdatomic.h>
#include <stdlib.h>

#include "../../../plugins/hccl/api.h"
#include "device.h"

ACL_FUNCTIONS(DL_PROTOTYPE)

const char *const sim_visibility_variables[] = {"ASCEND_RT_VISIBLE_DEVICES", NULL};

enum { INVALID = 107000, INVALID_DEVICE = 107001, NO_CONTEXT = 107002, UNSUPPORTED = 207000, CONTEXT_BASE = 0xac100 };

static atomic_bool initialised;
static _Thread_local int device = -1;

int sim_current_device(void) { return device; }

#define REQUIRE(condition, code) \
	if (!(condition)) \
	return sim_refuse(code, "%s needs %s", __func__, #condition)
#define NEED_CONTEXT() REQUIRE(device >= 0, NO_CONTEXT)
#define NEED_STREAM() \
	sim_stream *s = sim_stream_find(stream); \
	REQUIRE(s != NULL, INVALID)
#define NEED_EVENT() \
	sim_event *e = sim_event_find(event); \
	REQUIRE(device >= 0 && e != NULL, INVALID)

int aclInit(const char *config) { return config ? INVALID : atomic_exchange(&initialised, true) ? k_ACL_ERROR_REPEAT_INITIALIZE : 0; }
const char *aclGetRecentErrMsg(void) { return NULL; }
const char *aclrtGetSocName(void) { return getenv("GORUN_DOUBLE_SOC") ?: "Ascend910B3"; }
int aclrtGetDeviceCount(uint32_t *count) { return *count = sim_visible_count(), 0; }

int aclrtSetDevice(int32_t ordinal) {
	REQUIRE(initialised && sim_node_device(ordinal) >= 0, INVALID_DEVICE);
	device = sim_node_device(ordinal);
	return 0;
}

int aclrtGetCurrentContext(acl_handle *context) { return device < 0 ? NO_CONTEXT : (*context = CONTEXT_BASE + device, 0); }

int aclrtSetCurrentContext(acl_handle context) {
	REQUIRE(context - CONTEXT_BASE < SIM_MAX_DEVICES, NO_CONTEXT);
	device = context - CONTEXT_BASE;
	return 0;
}

int aclrtMalloc(acl_handle *addr, size_t size, int policy) {
	NEED_CONTEXT();
	REQUIRE(size > 0 && policy == k_ACL_MEM_MALLOC_HUGE_FIRST, INVALID);
	sim_log(__func__, size);
	return (*addr = sim_alloc(size)) ? 0 : k_ACL_ERROR_RT_MEMORY_ALLOCATION;
}

// It waits for nothing, so work that still uses the memory faults.
int aclrtFree(acl_handle addr) {
	NEED_CONTEXT();
	sim_log(__func__, sim_find(addr, 1).size);
	REQUIRE(sim_remove(addr, SIM_DEVICE), INVALID);
	return 0;
}

int aclrtMallocHost(void **host, size_t size) {
	NEED_CONTEXT();
	return sim_pin((uintptr_t)(*host = sim_new(size)), size) ? 0 : INVALID;
}

int aclrtFreeHost(void *host) {
	REQUIRE(sim_remove((uintptr_t)host, SIM_PINNED), INVALID);
	free(host);
	return 0;
}

int aclrtMemcpyAsync(acl_handle dst, size_t room, acl_handle src, size_t size, int kind, acl_handle stream) {
	NEED_STREAM();
	REQUIRE(kind >= k_ACL_MEMCPY_HOST_TO_DEVICE && kind <= k_ACL_MEMCPY_DEVICE_TO_DEVICE, UNSUPPORTED);
	REQUIRE(size <= room && sim_on_device(dst, size) == (kind != k_ACL_MEMCPY_DEVICE_TO_HOST), INVALID);
	REQUIRE(sim_on_device(src, size) == (kind != k_ACL_MEMCPY_HOST_TO_DEVICE), INVALID);
	sim_enqueue_copy(s, __func__, dst, src, size);
	if (sim_find(src, size).space == SIM_PAGEABLE)
		sim_stream_synchronize(s);
	return 0;
}

int aclrtCreateStream(acl_handle *stream) {
	NEED_CONTEXT();
	*stream = sim_stream_create(0);
	return 0;
}

int aclrtDestroyStream(acl_handle stream) {
	NEED_STREAM();
	REQUIRE(stream != 0 && sim_stream_idle(s), INVALID);
	return sim_stream_destroy(s), 0;
}

int aclrtStreamQuery(acl_handle stream, int *status) {
	NEED_STREAM();
	return *status = !sim_stream_idle(s), 0;
}

int aclrtSynchronizeStream(acl_handle stream) {
	NEED_STREAM();
	return sim_stream_synchronize(s), 0;
}

int aclrtStreamAbort(acl_handle stream) {
	NEED_STREAM();
	sim_enqueue(s, __func__, 0, NULL, NULL, 0);
	return sim_stream_abort(s), 0;
}

int aclrtLaunchHostFunc(acl_handle stream, acl_host_function function, void *data) {
	NEED_STREAM();
	return sim_enqueue_call(s, __func__, function, data), 0;
}

int aclrtCreateEventExWithFlag(acl_handle *event, uint32_t flags) {
	NEED_CONTEXT();
	// Without the first no stream may wait for it, and without the second it cannot be queried.
	REQUIRE(flags == (k_ACL_EVENT_SYNC | k_ACL_EVENT_CAPTURE_STREAM_PROGRESS), INVALID);
	*event = sim_event_create();
	return 0;
}

int aclrtDestroyEvent(acl_handle event) {
	NEED_EVENT();
	return sim_event_destroy(e), 0;
}

int aclrtRecordEvent(acl_handle event, acl_handle stream) {
	NEED_EVENT();
	NEED_STREAM();
	return sim_record(e, s, __func__), 0;
}

int aclrtStreamWaitEvent(acl_handle stream, acl_handle event) {
	NEED_EVENT();
	NEED_STREAM();
	return sim_wait(s, e, __func__) ? 0 : INVALID;
}

int aclrtQueryEventStatus(acl_handle event, int *status) {
	NEED_EVENT();
	return *status = sim_event_reached(e), 0;
}
