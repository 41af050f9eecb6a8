// One C function for each call into the runtime. A goroutine may run on any
// thread, so each makes the device current and then restores what the thread had.
#ifndef GORUN_GPU_CALLS_H
#define GORUN_GPU_CALLS_H

#include <stdlib.h>
#include <string.h>

#include "api.h"

typedef struct {
	GPU_SHARED_FUNCTIONS(GPU_AS_CUDA, DL_FIELD)
	CUDA_ONLY_FUNCTIONS(DL_FIELD)
	HIP_ONLY_FUNCTIONS(DL_FIELD)
} gpu_table;

static inline const char *gpu_symbols(int hip) {
	return hip ? GPU_SHARED_FUNCTIONS(GPU_AS_HIP, DL_NAME) CUDA_ONLY_FUNCTIONS(DL_NO_NAME) HIP_ONLY_FUNCTIONS(DL_NAME)
	           : CUDA_FUNCTIONS(DL_NAME) HIP_ONLY_FUNCTIONS(DL_NO_NAME);
}

typedef struct {
	gpu_table f;
	int hip;
	int ordinal;
	gpu_handle context;
} gpu_device;

// What a thread had before gpu_enter.
typedef struct {
	gpu_handle context;
	int ordinal;
	int capture_mode;
} gpu_thread;

// A failure here shows in the call that follows. The relaxed capture mode keeps
// our queries and allocations from ruining a capture that the program has begun.
static inline gpu_thread gpu_enter(const gpu_device *d) {
	gpu_thread before = {0, d->ordinal, GPU_CAPTURE_RELAXED};
	if (d->hip) {
		d->f.hip_get_device(&before.ordinal);
		if (before.ordinal != d->ordinal)
			d->f.hip_set_device(d->ordinal);
	} else {
		d->f.cuda_get_context(&before.context);
		if (before.context != d->context)
			d->f.cuda_set_context(d->context);
	}
	d->f.capture_mode(&before.capture_mode);
	return before;
}

static inline void gpu_leave(const gpu_device *d, gpu_thread before) {
	d->f.capture_mode(&before.capture_mode);
	if (before.ordinal != d->ordinal)
		d->f.hip_set_device(before.ordinal);
	else if (before.context && before.context != d->context)
		d->f.cuda_set_context(before.context);
}

// HIP keeps a thread's last error, and the program would take ours for its own.
static inline int gpu_result(const gpu_device *d, int code) {
	if (code && d->hip)
		d->f.hip_clear_error();
	return code;
}

#define GPU_ENTERED(name, parameters, call) \
	static inline int name(const gpu_device *d, DL_UNWRAP parameters) { \
		gpu_thread before = gpu_enter(d); \
		int code = gpu_result(d, call); \
		gpu_leave(d, before); \
		return code; \
	}
#define GPU_DEVICE_CALL(result, field, symbol, parameters, arguments) GPU_ENTERED(gpu_##field, parameters, d->f.field arguments)
#define GPU_RUNTIME_CALL(result, field, symbol, parameters, arguments) \
	static inline int gpu_##field(const gpu_device *d, DL_UNWRAP parameters) { return gpu_result(d, d->f.field arguments); }

GPU_DEVICE_FUNCTIONS(GPU_AS_CUDA, GPU_DEVICE_CALL)
GPU_RUNTIME_FUNCTIONS(GPU_AS_CUDA, GPU_RUNTIME_CALL)
GPU_RUNTIME_CALL(int, cuda_uuid, cuDeviceGetUuid_v2, (gpu_uuid *uuid, int device), (uuid, device))

GPU_ENTERED(gpu_copy, (gpu_handle dst, gpu_handle src, size_t size, int kind, gpu_handle stream),
            d->hip ? d->f.hip_copy(dst, src, size, kind, stream) : d->f.cuda_copy(dst, src, size, stream))
GPU_ENTERED(gpu_stream_wait, (gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags),
            d->hip ? d->f.hip_wait(stream, addr, value, flags, UINT32_MAX) : d->f.cuda_wait(stream, addr, value, flags))

static inline int gpu_open(gpu_device *d) { return d->hip ? 0 : d->f.cuda_retain(&d->context, d->ordinal); }

static inline const char *gpu_error_string(const gpu_device *d, int code) {
	const char *text = NULL;
	if (d->hip)
		text = d->f.hip_error_string(code);
	else
		d->f.cuda_error_string(code, &text);
	return text ? text : "unknown error";
}

enum { GPU_CAPTURING = -1 };

// Returns GPU_CAPTURING, 0 or an error. The default stream cannot be captured.
static inline int gpu_capturing_entered(const gpu_device *d, gpu_handle stream) {
	int status = 0;
	int code = stream ? d->f.capture_status(stream, &status) : 0;
	return !code && status ? GPU_CAPTURING : code;
}

// These act only outside a capture, and otherwise return GPU_CAPTURING.
GPU_ENTERED(gpu_capturing, (gpu_handle stream), gpu_capturing_entered(d, stream))
GPU_ENTERED(gpu_record_uncaptured, (gpu_handle event, gpu_handle stream),
            gpu_capturing_entered(d, stream) ?: d->f.event_record(event, stream))
GPU_ENTERED(gpu_wait_uncaptured, (gpu_handle stream, gpu_handle event),
            gpu_capturing_entered(d, stream) ?: d->f.stream_wait_event(stream, event, 0))
GPU_ENTERED(gpu_write_uncaptured, (gpu_handle stream, gpu_handle addr, uint32_t value),
            gpu_capturing_entered(d, stream) ?: d->f.stream_write(stream, addr, value, 0))

#endif
