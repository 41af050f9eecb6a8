// The test double of AscendCL.
#include <stdatomic.h>
#include <stdlib.h>

#include "cann/acl/acl.h"
#include "device.h"

const char *const sim_visibility_variables[] = {"ASCEND_RT_VISIBLE_DEVICES", NULL};

enum {
	INVALID = ACL_ERROR_RT_PARAM_INVALID,
	INVALID_DEVICE = ACL_ERROR_RT_INVALID_DEVICEID,
	NO_CONTEXT = ACL_ERROR_RT_CONTEXT_NULL,
	UNSUPPORTED = ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
};

// Each device has one context. Its queries show a task's failure only if it stops on failure.
static struct context {
	atomic_bool stops_on_failure;
	atomic_int failure;
} contexts[SIM_MAX_DEVICES];

static atomic_bool initialised;
static _Thread_local int device = -1;

int sim_current_device(void) { return device; }

// For HCCL's double. By default the stream goes on as if the task had succeeded.
void ascend_fail_task(int on, sim_stream *s) {
	if (contexts[on].stops_on_failure) {
		contexts[on].failure = ACL_ERROR_RT_FFTS_PLUS_TIMEOUT;
		sim_stream_abort(s);
	}
}

#define REQUIRE(condition, code) \
	if (!(condition)) \
	return sim_refuse(code, "%s needs %s", __func__, #condition)
#define NEED_CONTEXT() REQUIRE(device >= 0, NO_CONTEXT)
#define NEED_STREAM() \
	sim_stream *s = sim_stream_find((uintptr_t)stream); \
	REQUIRE(s != NULL, INVALID)
#define NEED_EVENT() \
	sim_event *e = sim_event_find((uintptr_t)event); \
	REQUIRE(device >= 0 && e != NULL, INVALID)

aclError aclInit(const char *config) { return config ? INVALID : atomic_exchange(&initialised, true) ? ACL_ERROR_REPEAT_INITIALIZE : 0; }
const char *aclGetRecentErrMsg(void) { return NULL; }
const char *aclrtGetSocName(void) { return getenv("GORUN_DOUBLE_SOC") ?: "Ascend910B3"; }
aclError aclrtGetDeviceCount(uint32_t *count) { return *count = sim_visible_count(), 0; }

aclError aclrtSetDevice(int32_t ordinal) {
	REQUIRE(initialised && sim_node_device(ordinal) >= 0, INVALID_DEVICE);
	device = sim_node_device(ordinal);
	return 0;
}

aclError aclrtGetCurrentContext(aclrtContext *context) { return device < 0 ? NO_CONTEXT : (*context = &contexts[device], 0); }

aclError aclrtSetCurrentContext(aclrtContext context) {
	REQUIRE((uintptr_t)context - (uintptr_t)contexts < sizeof contexts, NO_CONTEXT);
	device = (struct context *)context - contexts;
	return 0;
}

aclError aclrtMalloc(void **addr, size_t size, aclrtMemMallocPolicy policy) {
	NEED_CONTEXT();
	REQUIRE(size > 0 && policy == ACL_MEM_MALLOC_HUGE_FIRST, INVALID);
	sim_log(__func__, size);
	return (*addr = (void *)sim_alloc(size)) ? 0 : ACL_ERROR_RT_MEMORY_ALLOCATION;
}

// It waits for nothing, so work that still uses the memory faults.
aclError aclrtFree(void *addr) {
	NEED_CONTEXT();
	sim_log(__func__, sim_find((uintptr_t)addr, 1).size);
	REQUIRE(sim_remove((uintptr_t)addr, SIM_DEVICE), INVALID);
	return 0;
}

aclError aclrtMallocHost(void **host, size_t size) {
	NEED_CONTEXT();
	return sim_pin((uintptr_t)(*host = sim_new(size)), size) ? 0 : INVALID;
}

aclError aclrtFreeHost(void *host) {
	REQUIRE(sim_remove((uintptr_t)host, SIM_PINNED), INVALID);
	free(host);
	return 0;
}

aclError aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, aclrtMemcpyKind kind,
                          aclrtStream stream) {
	NEED_STREAM();
	uint64_t dst = (uintptr_t)to, src = (uintptr_t)from;
	REQUIRE(kind >= ACL_MEMCPY_HOST_TO_DEVICE && kind <= ACL_MEMCPY_DEVICE_TO_DEVICE, UNSUPPORTED);
	REQUIRE(size <= room && sim_on_device(dst, size) == (kind != ACL_MEMCPY_DEVICE_TO_HOST), INVALID);
	REQUIRE(sim_on_device(src, size) == (kind != ACL_MEMCPY_HOST_TO_DEVICE), INVALID);
	sim_enqueue_copy(s, __func__, dst, src, size);
	if (sim_find(src, size).space == SIM_PAGEABLE)
		sim_stream_synchronize(s);
	return 0;
}

aclError aclrtCreateStream(aclrtStream *stream) {
	NEED_CONTEXT();
	*stream = (void *)sim_stream_create(0);
	return 0;
}

// The mode spreads to the whole context, for good.
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
	NEED_STREAM();
	REQUIRE(stream != NULL && mode == ACL_STOP_ON_FAILURE, UNSUPPORTED);
	contexts[device].stops_on_failure = true;
	return 0;
}

aclError aclrtDestroyStream(aclrtStream stream) {
	NEED_STREAM();
	REQUIRE(stream != NULL && sim_stream_idle(s), INVALID);
	return sim_stream_destroy(s), 0;
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status) {
	NEED_STREAM();
	*status = sim_stream_idle(s) ? ACL_STREAM_STATUS_COMPLETE : ACL_STREAM_STATUS_NOT_READY;
	return contexts[device].failure;
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
	NEED_STREAM();
	return sim_stream_synchronize(s), contexts[device].failure;
}

aclError aclrtStreamAbort(aclrtStream stream) {
	NEED_STREAM();
	sim_enqueue(s, __func__, 0, NULL, NULL, 0);
	return sim_stream_abort(s), 0;
}

aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc function, void *data) {
	NEED_STREAM();
	return sim_enqueue_call(s, __func__, function, data), 0;
}

aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flags) {
	NEED_CONTEXT();
	// Without the first no stream may wait for it, and without the second it cannot be queried.
	REQUIRE(flags == (ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS), INVALID);
	*event = (void *)sim_event_create();
	return 0;
}

aclError aclrtDestroyEvent(aclrtEvent event) {
	NEED_EVENT();
	return sim_event_destroy(e), 0;
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
	NEED_EVENT();
	NEED_STREAM();
	return sim_record(e, s, __func__), 0;
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
	NEED_EVENT();
	NEED_STREAM();
	return sim_wait(s, e, __func__) ? 0 : INVALID;
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status) {
	NEED_EVENT();
	*status = sim_event_reached(e) ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
	return contexts[device].failure;
}
