// The test double of the CUDA driver API, or with -DHIP of the HIP runtime.
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../device/cudahip/api.h"
#include "device.h"
#include "kernel.h"

#ifdef HIP
#define PICK(cuda, hip) hip
HIP_FUNCTIONS(DL_PROTOTYPE)
const char *const sim_visibility_variables[] = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", NULL};
#else
#define PICK(cuda, hip) cuda
CUDA_FUNCTIONS(DL_PROTOTYPE)
const char *const sim_visibility_variables[] = {"CUDA_VISIBLE_DEVICES", NULL};
#endif

enum {
	NOT_INITIALISED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200, NO_CONTEXT = 201, NO_PEER_ACCESS = 217,
	INVALID_HANDLE = 400, NOT_FOUND = 500, TOO_MANY_PEERS = 711,
	CAPTURE_UNSUPPORTED = 900, CAPTURE_SPOILT = 901, CAPTURE_ISOLATION = 905, CAPTURED_EVENT = 907,
	HIGHEST_PRIORITY = PICK(-5, -1), CONTEXT_BASE = 0xc0de00, MODULE = 0x0d01e,
};

static atomic_bool initialised;
// HIP reads GPU_MAX_HW_QUEUES once, as it starts.
static atomic_int hardware_queues;
static _Thread_local int ordinal = PICK(-1, 0), device = -1, capture_mode = GPU_CAPTURE_GLOBAL;

int sim_current_device(void) { return device < 0 ? device = sim_node_device(ordinal) : device; }

#define REQUIRE(condition, code) \
	if (!(condition)) \
	return sim_refuse(code, "%s needs %s", __func__, #condition)
#define NEED_CONTEXT() REQUIRE(sim_current_device() >= 0, NO_CONTEXT)
#define NEED_STREAM() \
	NEED_CONTEXT(); \
	sim_stream *s = sim_stream_find(stream); \
	REQUIRE(s != NULL, INVALID_HANDLE)
#define NEED_EVENT() \
	NEED_CONTEXT(); \
	sim_event *e = sim_event_find(event); \
	REQUIRE(e != NULL, INVALID_HANDLE)
// For calls that would ruin a capture.
#define NOT_UNDER_CAPTURE(capturing) \
	if (capturing) \
	return sim_spoil_captures(), sim_refuse(CAPTURE_UNSUPPORTED, "%s during a capture", __func__)
#define NEED_SAFE_CONTEXT() \
	NEED_CONTEXT(); \
	NOT_UNDER_CAPTURE(capture_mode != GPU_CAPTURE_RELAXED && sim_any_capture())

static const char *error_text(int code) {
	return code == GPU_OUT_OF_MEMORY ? "out of memory" : code == NO_DEVICE ? "no device is detected" : "refused by the test double";
}

// Devices.

int PICK(cuInit, hipInit)(unsigned flags) {
	REQUIRE(flags == 0, GPU_INVALID_VALUE);
	if (!atomic_exchange(&initialised, true))
		hardware_queues = PICK(0, sim_setting("GPU_MAX_HW_QUEUES", 4));
	return sim_visible_count() ? 0 : NO_DEVICE;
}

int PICK(cuDriverGetVersion, hipRuntimeGetVersion)(int *version) {
	*version = sim_setting("GORUN_DOUBLE_RUNTIME_VERSION", PICK(12080, 60200000));
	return 0;
}

int PICK(cuDeviceGetCount, hipGetDeviceCount)(int *count) {
	REQUIRE(initialised, NOT_INITIALISED);
	*count = sim_visible_count();
	return 0;
}

int PICK(cuDeviceGetAttribute, hipDeviceGetAttribute)(int *value, int attribute, int d) {
	REQUIRE(sim_node_device(d) >= 0, INVALID_DEVICE);
	REQUIRE(attribute == PICK(k_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, k_hipDeviceAttributeMultiprocessorCount), GPU_INVALID_VALUE);
	*value = 4;
	return 0;
}

static int bus_of(int d) { return 0x10 + (sim_instances() ? 0 : sim_node_device(d)); }

int PICK(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId)(char *id, int size, int d) {
	REQUIRE(sim_node_device(d) >= 0, INVALID_DEVICE);
	snprintf(id, size, "0000:%02x:00.0", bus_of(d));
	return 0;
}

int PICK(cuDeviceGetByPCIBusId, hipDeviceGetByPCIBusId)(int *d, const char *id) {
	unsigned bus;
	REQUIRE(sscanf(id, "0000:%x:", &bus) == 1, GPU_INVALID_VALUE);
	for (*d = 0; *d < sim_visible_count(); ++*d)
		if (bus_of(*d) == (int)bus)
			return 0;
	return INVALID_DEVICE;
}

int PICK(cuDeviceCanAccessPeer, hipDeviceCanAccessPeer)(int *can, int d, int peer) {
	REQUIRE(sim_node_device(d) >= 0 && sim_node_device(peer) >= 0, INVALID_DEVICE);
	*can = d != peer && sim_reaches(sim_node_device(d), sim_node_device(peer));
	return 0;
}

static int select_device(int d) {
	REQUIRE(sim_node_device(d) >= 0, INVALID_DEVICE);
	device = sim_node_device(ordinal = d);
	return 0;
}

#ifdef HIP
const char *hipGetErrorString(int code) { return error_text(code); }
int hipGetLastError(void) { return 0; }
int hipGetDevice(int *d) { return *d = ordinal, 0; }
int hipSetDevice(int d) { return select_device(d); }
#else
int cuGetErrorString(int code, const char **text) { return *text = error_text(code), 0; }
int cuCtxGetCurrent(gpu_handle *context) { return *context = ordinal < 0 ? 0 : CONTEXT_BASE + ordinal, 0; }
int cuCtxSetCurrent(gpu_handle context) { return select_device(context - CONTEXT_BASE); }

int cuDeviceGetUuid_v2(gpu_uuid *uuid, int d) {
	REQUIRE(sim_node_device(d) >= 0, INVALID_DEVICE);
	memset(memset(uuid, 0, sizeof *uuid), 0xa0 + sim_node_device(d), 4);
	return 0;
}

int cuDevicePrimaryCtxRetain(gpu_handle *context, int d) {
	REQUIRE(initialised && sim_node_device(d) >= 0, INVALID_DEVICE);
	sim_log(__func__, 0);
	*context = CONTEXT_BASE + d;
	return 0;
}
#endif

// Memory.

int PICK(cuMemAlloc_v2, hipMalloc)(gpu_handle *addr, size_t size) {
	NEED_SAFE_CONTEXT();
	REQUIRE(size > 0, GPU_INVALID_VALUE);
	sim_log(__func__, size);
	return (*addr = sim_alloc(size)) ? 0 : GPU_OUT_OF_MEMORY;
}

static int release(const char *call, gpu_handle base, sim_space space) {
	NEED_SAFE_CONTEXT();
	sim_device_synchronize();
	sim_log(call, sim_find(base, 1).size);
	return sim_remove(base, space) ? 0 : sim_refuse(GPU_INVALID_VALUE, "%s of an address that it did not give", call);
}

int PICK(cuMemFree_v2, hipFree)(gpu_handle addr) { return release(__func__, addr, SIM_DEVICE); }
int PICK(cuMemHostUnregister, hipHostUnregister)(gpu_handle host) { return release(__func__, host, SIM_PINNED); }
int PICK(cuIpcCloseMemHandle, hipIpcCloseMemHandle)(gpu_handle base) { return release(__func__, base, SIM_IMPORTED); }

int PICK(cuMemGetAddressRange_v2, hipMemGetAddressRange)(gpu_handle *base, size_t *size, gpu_handle addr) {
	NEED_CONTEXT();
	sim_region region = sim_find(addr, 1);
	*base = region.base;
	*size = region.size;
	return region.space == SIM_PAGEABLE ? NOT_FOUND : 0;
}

int PICK(cuPointerGetAttribute, hipPointerGetAttribute)(void *value, int attribute, gpu_handle addr) {
	sim_region region = sim_find(addr, 1);
	REQUIRE(attribute == GPU_BUFFER_ID && region.space != SIM_PAGEABLE, GPU_INVALID_VALUE);
	*(PICK(uint64_t, uint32_t) *)value = region.id;
	return 0;
}

int PICK(cuMemHostRegister_v2, hipHostRegister)(gpu_handle host, size_t size, unsigned flags) {
	NEED_SAFE_CONTEXT();
	REQUIRE(host && size && flags & GPU_REGISTER_MAPPED, GPU_INVALID_VALUE);
	return sim_pin(host, size) ? 0 : GPU_ALREADY_REGISTERED;
}

#ifndef HIP
int cuMemAllocHost_v2(void **host, size_t size) {
	return cuMemHostRegister_v2((uintptr_t)(*host = sim_new(size)), size, GPU_REGISTER_MAPPED);
}

int cuMemFreeHost(void *host) { return cuMemHostUnregister((uintptr_t)host) ?: (free(host), 0); }
#endif

int PICK(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer)(gpu_handle *addr, gpu_handle host, unsigned flags) {
	NEED_CONTEXT();
	REQUIRE(flags == 0 && sim_find(host, 1).space == SIM_PINNED, GPU_INVALID_VALUE);
	*addr = host;
	return 0;
}

typedef struct {
	sim_region region;
	int pid;
} exported;
_Static_assert(sizeof(exported) <= sizeof(gpu_ipc_handle), "a handle holds it");

int PICK(cuIpcGetMemHandle, hipIpcGetMemHandle)(gpu_ipc_handle *handle, gpu_handle base) {
	NEED_CONTEXT();
	static const exported zero;
	exported x = zero;
	x.region = sim_find(base, 1);
	x.pid = getpid();
	REQUIRE(x.region.space == SIM_DEVICE && x.region.base == base, GPU_INVALID_VALUE);
	memcpy(memset(handle, 0, sizeof *handle), &x, sizeof x);
	return 0;
}

int PICK(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle)(gpu_handle *base, gpu_ipc_handle handle, unsigned flags) {
	NEED_CONTEXT();
	exported x;
	memcpy(&x, &handle, sizeof x);
	REQUIRE(flags == GPU_IPC_ENABLE_PEER && x.region.space == SIM_DEVICE, GPU_INVALID_VALUE);
	REQUIRE(x.pid != getpid(), NO_CONTEXT);
	REQUIRE(sim_reaches(device, x.region.device), NO_PEER_ACCESS);
#ifndef HIP // Without NVSwitch, a device has at most eight peers.
	static atomic_uint peers;
	if (x.region.device != device)
		REQUIRE(__builtin_popcount(peers |= 1u << x.region.device) <= 8, TOO_MANY_PEERS);
#endif
	sim_log(__func__, x.region.size);
	return (*base = sim_import(&x.region, x.pid)) ? 0 : INVALID_HANDLE;
}

// Streams and events.

int PICK(cuCtxGetStreamPriorityRange, hipDeviceGetStreamPriorityRange)(int *least, int *greatest) {
	NEED_CONTEXT();
	*least = PICK(0, 1);
	*greatest = HIGHEST_PRIORITY;
	return 0;
}

int PICK(cuStreamCreateWithPriority, hipStreamCreateWithPriority)(gpu_handle *stream, unsigned flags, int priority) {
	NEED_CONTEXT();
	REQUIRE(flags == GPU_STREAM_NON_BLOCKING && priority >= HIGHEST_PRIORITY, GPU_INVALID_VALUE);
	*stream = sim_stream_create(priority);
	if (hardware_queues)
		sim_stream_share_queue(sim_stream_find(*stream), hardware_queues);
	return 0;
}

int PICK(cuStreamDestroy_v2, hipStreamDestroy)(gpu_handle stream) {
	NEED_STREAM();
	REQUIRE(stream != 0, INVALID_HANDLE);
	sim_stream_destroy(s);
	return 0;
}

int PICK(cuStreamQuery, hipStreamQuery)(gpu_handle stream) {
	NEED_STREAM();
	NOT_UNDER_CAPTURE(sim_capturing(s));
	return sim_stream_idle(s) ? 0 : GPU_NOT_READY;
}

int PICK(cuStreamSynchronize, hipStreamSynchronize)(gpu_handle stream) {
	NEED_STREAM();
	NOT_UNDER_CAPTURE(sim_capturing(s));
	sim_stream_synchronize(s);
	return 0;
}

int PICK(cuEventCreate, hipEventCreateWithFlags)(gpu_handle *event, unsigned flags) {
	NEED_CONTEXT();
	REQUIRE(flags == GPU_EVENT_NO_TIMING, GPU_INVALID_VALUE);
	sim_log(__func__, 0);
	*event = sim_event_create();
	return 0;
}

int PICK(cuEventDestroy_v2, hipEventDestroy)(gpu_handle event) {
	NEED_EVENT();
	sim_event_destroy(e);
	return 0;
}

int PICK(cuEventRecord, hipEventRecord)(gpu_handle event, gpu_handle stream) {
	NEED_EVENT();
	NEED_STREAM();
	sim_record(e, s, __func__);
	return 0;
}

int PICK(cuEventQuery, hipEventQuery)(gpu_handle event) {
	NEED_EVENT();
	NEED_SAFE_CONTEXT();
	REQUIRE(!sim_event_captured(e), CAPTURED_EVENT);
	return sim_event_reached(e) ? 0 : GPU_NOT_READY;
}

int PICK(cuStreamWaitEvent, hipStreamWaitEvent)(gpu_handle stream, gpu_handle event, unsigned flags) {
	NEED_EVENT();
	NEED_STREAM();
	REQUIRE(flags == 0, GPU_INVALID_VALUE);
	return sim_wait(s, e, __func__) ? 0 : sim_refuse(CAPTURE_ISOLATION, "%s across the edge of a capture", __func__);
}

// Work on streams.

static int enqueue_copy(const char *call, gpu_handle dst, gpu_handle src, size_t size, gpu_handle stream) {
	NEED_STREAM();
	REQUIRE(sim_find(dst, size).space != SIM_STRADDLING && sim_find(src, size).space != SIM_STRADDLING, GPU_INVALID_VALUE);
	REQUIRE(dst == src || dst + size <= src || src + size <= dst, GPU_INVALID_VALUE);
	if (size)
		sim_enqueue_copy(s, call, dst, src, size);
	return 0;
}

typedef struct {
	gpu_handle addr;
	uint32_t value;
	size_t detail; // the size of a fill, or the flags of a wait
} store;

static void run_fill(void *data) {
	store *w = data;
	memset(sim_memory(w->addr, w->detail), w->value, w->detail);
}

static void run_write(void *data) {
	store *w = data;
	atomic_store((_Atomic uint32_t *)sim_memory(w->addr, 4), w->value);
}

static void run_wait(void *data) {
	store *w = data;
	for (unsigned nap = 20;; nap += nap < 500 ? 20 : 0) {
		uint32_t word = atomic_load((_Atomic uint32_t *)sim_memory(w->addr, 4));
		if (w->detail == GPU_WAIT_ANY_BIT ? (word & w->value) != 0
		    : w->detail == GPU_WAIT_EQUAL ? word == w->value
		                                  : PICK((int32_t)(word - w->value) >= 0, word >= w->value))
			return;
		usleep(nap);
	}
}

static int enqueue_word(const char *call, sim_work *work, gpu_handle stream, store w) {
	NEED_STREAM();
	sim_space space = sim_find(w.addr, 4).space;
	REQUIRE(w.addr % 4 == 0 && space != SIM_PAGEABLE && space != SIM_STRADDLING, GPU_INVALID_VALUE);
	REQUIRE(w.detail <= (work == run_wait ? GPU_WAIT_ANY_BIT : 0), GPU_INVALID_VALUE);
	if (PICK(false, sim_capturing(s))) // HIP leaves these out of the graph
		sim_enqueue_uncaptured(s, work, &w, sizeof w);
	else
		sim_enqueue(s, call, 4, work, &w, sizeof w);
	return 0;
}

int PICK(cuStreamWriteValue32_v2, hipStreamWriteValue32)(gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags) {
	return enqueue_word(__func__, run_write, stream, (store){addr, value, flags});
}

#ifdef HIP
int hipStreamWaitValue32(gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags, uint32_t mask) {
	REQUIRE(mask == UINT32_MAX, GPU_INVALID_VALUE);
	return enqueue_word(__func__, run_wait, stream, (store){addr, value, flags});
}

int hipMemcpyAsync(gpu_handle dst, gpu_handle src, size_t size, int kind, gpu_handle stream) {
	REQUIRE(kind == k_hipMemcpyDefault || kind == k_hipMemcpyDeviceToDeviceNoCU, GPU_INVALID_VALUE);
	return enqueue_copy(__func__, dst, src, size, stream);
}
#else
int cuStreamWaitValue32_v2(gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags) {
	return enqueue_word(__func__, run_wait, stream, (store){addr, value, flags});
}

int cuMemcpyAsync(gpu_handle dst, gpu_handle src, size_t size, gpu_handle stream) { return enqueue_copy(__func__, dst, src, size, stream); }
#endif

int PICK(cuMemsetD8Async, hipMemsetD8Async)(gpu_handle addr, unsigned char value, size_t size, gpu_handle stream) {
	NEED_STREAM();
	REQUIRE(sim_on_device(addr, size), GPU_INVALID_VALUE);
	sim_enqueue(s, __func__, size, run_fill, &(store){addr, value, size}, sizeof(store));
	return 0;
}

int PICK(cuLaunchHostFunc, hipLaunchHostFunc)(gpu_handle stream, gpu_host_function function, void *data) {
	NEED_STREAM();
	sim_enqueue_call(s, __func__, function, data);
	return 0;
}

// Graphs. One object stands for a graph and for its instances.

int PICK(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)(int *mode) {
	int before = capture_mode;
	capture_mode = *mode;
	*mode = before;
	return 0;
}

int PICK(cuStreamIsCapturing, hipStreamIsCapturing)(gpu_handle stream, int *status) {
	NEED_STREAM();
	*status = sim_capturing(s) != NULL;
	return 0;
}

int PICK(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2)(gpu_handle stream, int *status, unsigned long long *id, gpu_handle *graph,
                                                                const gpu_handle **nodes, size_t *count) {
	NEED_STREAM();
	REQUIRE(!graph && !nodes && !count, GPU_INVALID_VALUE);
	*id = (uintptr_t)sim_capturing(s);
	*status = *id != 0;
	return 0;
}

int PICK(cuStreamBeginCapture_v2, hipStreamBeginCapture)(gpu_handle stream, int mode) {
	NEED_STREAM();
	REQUIRE(stream != 0 && !sim_capturing(s) && mode == GPU_CAPTURE_GLOBAL, CAPTURE_UNSUPPORTED);
	sim_capture_begin(s);
	return 0;
}

int PICK(cuStreamEndCapture, hipStreamEndCapture)(gpu_handle stream, gpu_handle *graph) {
	NEED_STREAM();
	*graph = (uintptr_t)sim_capture_end(s);
	return *graph ? 0 : sim_refuse(CAPTURE_SPOILT, "%s: the capture was spoilt, or a stream was not joined back", __func__);
}

int PICK(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(gpu_handle *exec, gpu_handle graph, unsigned long long flags) {
	REQUIRE(graph && flags == 0, GPU_INVALID_VALUE);
	*exec = graph;
	return 0;
}

int PICK(cuGraphDestroy, hipGraphDestroy)(gpu_handle graph) { return graph ? 0 : GPU_INVALID_VALUE; }
int PICK(cuGraphExecDestroy, hipGraphExecDestroy)(gpu_handle exec) { return exec ? 0 : GPU_INVALID_VALUE; }

int PICK(cuGraphLaunch, hipGraphLaunch)(gpu_handle exec, gpu_handle stream) {
	NEED_STREAM();
	REQUIRE(exec && !sim_capturing(s), GPU_INVALID_VALUE);
	sim_enqueue(s, __func__, 0, NULL, NULL, 0);
	sim_graph_launch((sim_graph *)(uintptr_t)exec, s);
	return 0;
}

// Kernels, which run as the host functions of kernel.h.

int PICK(cuModuleLoadData, hipModuleLoadData)(gpu_handle *module, const void *image) {
	NEED_CONTEXT();
	REQUIRE(strstr(image, PICK(".entry", "compiled by the hiprtc double")), INVALID_IMAGE);
	*module = MODULE;
	return 0;
}

int PICK(cuModuleUnload, hipModuleUnload)(gpu_handle module) {
	NEED_CONTEXT();
	return module == MODULE ? 0 : INVALID_HANDLE;
}

int PICK(cuModuleGetFunction, hipModuleGetFunction)(gpu_handle *function, gpu_handle module, const char *name) {
	NEED_CONTEXT();
	const char *path = getenv("GORUN_DOUBLE_KERNELS");
	void *kernels = dlopen(path && *path ? path : "sdma-kernels.so", RTLD_NOW);
	REQUIRE(module == MODULE && kernels != NULL, NOT_FOUND);
	return (*function = (uintptr_t)dlsym(kernels, name)) ? 0 : NOT_FOUND;
}

typedef struct {
	const double_kernel *kernel;
	uint64_t arguments[DOUBLE_MAX_ARGUMENTS];
} launch;

static void run_kernel(void *data) {
	launch *l = data;
	l->kernel->run(l->arguments, sim_memory);
}

int PICK(cuLaunchKernel, hipModuleLaunchKernel)(gpu_handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                                unsigned bz, unsigned shared, gpu_handle stream, void **parameters, void **extra) {
	NEED_STREAM();
	REQUIRE(function && gx && gy && gz && bx * by * bz >= 1 && bx * by * bz <= 1024 && shared <= 48 << 10 && !extra, GPU_INVALID_VALUE);
	launch l = {.kernel = (const double_kernel *)(uintptr_t)function};
	for (int i = 0; i < DOUBLE_MAX_ARGUMENTS && l.kernel->sizes[i]; i++)
		memcpy(&l.arguments[i], parameters[i], l.kernel->sizes[i]);
	sim_enqueue(s, __func__, 0, run_kernel, &l, sizeof l);
	return 0;
}
