// The parts of the CUDA driver API and of HIP that gorun calls.
#ifndef GORUN_GPU_API_H
#define GORUN_GPU_API_H

#include "../dlopen/table.h"

// A device address, or a context, stream, event, module, function or graph.
typedef uint64_t gpu_handle;
typedef struct {
	char bytes[64];
} gpu_ipc_handle;
typedef struct {
	unsigned char bytes[16];
} gpu_uuid;
typedef void (*gpu_host_function)(void *);

// Functions that both runtimes offer in one shape, and that need a current device.
// P(X, field, CUDA's symbol, HIP's symbol, (parameters), (arguments))
#define GPU_DEVICE_FUNCTIONS(P, X) \
	P(X, mem_alloc, cuMemAlloc_v2, hipMalloc, (gpu_handle *addr, size_t size), (addr, size)) \
	P(X, mem_free, cuMemFree_v2, hipFree, (gpu_handle addr), (addr)) \
	P(X, mem_range, cuMemGetAddressRange_v2, hipMemGetAddressRange, (gpu_handle *base, size_t *size, gpu_handle addr), (base, size, addr)) \
	P(X, mem_attribute, cuPointerGetAttribute, hipPointerGetAttribute, (void *value, int attribute, gpu_handle addr), (value, attribute, addr)) \
	P(X, mem_set, cuMemsetD8Async, hipMemsetD8Async, (gpu_handle addr, unsigned char value, size_t size, gpu_handle stream), (addr, value, size, stream)) \
	P(X, host_register, cuMemHostRegister_v2, hipHostRegister, (gpu_handle host, size_t size, unsigned flags), (host, size, flags)) \
	P(X, host_unregister, cuMemHostUnregister, hipHostUnregister, (gpu_handle host), (host)) \
	P(X, host_address, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, (gpu_handle *addr, gpu_handle host, unsigned flags), (addr, host, flags)) \
	P(X, ipc_export, cuIpcGetMemHandle, hipIpcGetMemHandle, (gpu_ipc_handle *handle, gpu_handle base), (handle, base)) \
	P(X, ipc_open, cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, (gpu_handle *base, gpu_ipc_handle handle, unsigned flags), (base, handle, flags)) \
	P(X, ipc_close, cuIpcCloseMemHandle, hipIpcCloseMemHandle, (gpu_handle base), (base)) \
	P(X, priority_range, cuCtxGetStreamPriorityRange, hipDeviceGetStreamPriorityRange, (int *least, int *greatest), (least, greatest)) \
	P(X, stream_create, cuStreamCreateWithPriority, hipStreamCreateWithPriority, (gpu_handle *stream, unsigned flags, int priority), (stream, flags, priority)) \
	P(X, stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, (gpu_handle stream), (stream)) \
	P(X, stream_query, cuStreamQuery, hipStreamQuery, (gpu_handle stream), (stream)) \
	P(X, stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, (gpu_handle stream), (stream)) \
	P(X, stream_wait_event, cuStreamWaitEvent, hipStreamWaitEvent, (gpu_handle stream, gpu_handle event, unsigned flags), (stream, event, flags)) \
	P(X, stream_write, cuStreamWriteValue32_v2, hipStreamWriteValue32, (gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags), (stream, addr, value, flags)) \
	P(X, stream_call, cuLaunchHostFunc, hipLaunchHostFunc, (gpu_handle stream, gpu_host_function function, void *data), (stream, function, data)) \
	P(X, event_create, cuEventCreate, hipEventCreateWithFlags, (gpu_handle *event, unsigned flags), (event, flags)) \
	P(X, event_destroy, cuEventDestroy_v2, hipEventDestroy, (gpu_handle event), (event)) \
	P(X, event_record, cuEventRecord, hipEventRecord, (gpu_handle event, gpu_handle stream), (event, stream)) \
	P(X, event_query, cuEventQuery, hipEventQuery, (gpu_handle event), (event)) \
	P(X, capture_status, cuStreamIsCapturing, hipStreamIsCapturing, (gpu_handle stream, int *status), (stream, status)) \
	P(X, capture_info, cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2, \
	  (gpu_handle stream, int *status, unsigned long long *id, gpu_handle *graph, const gpu_handle **last, size_t *count), (stream, status, id, graph, last, count)) \
	P(X, capture_begin, cuStreamBeginCapture_v2, hipStreamBeginCapture, (gpu_handle stream, int mode), (stream, mode)) \
	P(X, capture_end, cuStreamEndCapture, hipStreamEndCapture, (gpu_handle stream, gpu_handle *graph), (stream, graph)) \
	P(X, graph_instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, (gpu_handle *exec, gpu_handle graph, unsigned long long flags), (exec, graph, flags)) \
	P(X, graph_destroy, cuGraphDestroy, hipGraphDestroy, (gpu_handle graph), (graph)) \
	P(X, graph_launch, cuGraphLaunch, hipGraphLaunch, (gpu_handle exec, gpu_handle stream), (exec, stream)) \
	P(X, graph_exec_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (gpu_handle exec), (exec)) \
	P(X, module_load, cuModuleLoadData, hipModuleLoadData, (gpu_handle *module, const void *image), (module, image)) \
	P(X, module_unload, cuModuleUnload, hipModuleUnload, (gpu_handle module), (module)) \
	P(X, module_function, cuModuleGetFunction, hipModuleGetFunction, (gpu_handle *function, gpu_handle module, const char *name), (function, module, name)) \
	P(X, launch, cuLaunchKernel, hipModuleLaunchKernel, \
	  (gpu_handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, gpu_handle stream, void **parameters, void **extra), \
	  (function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra))

// The same, without a current device.
#define GPU_RUNTIME_FUNCTIONS(P, X) \
	P(X, init, cuInit, hipInit, (unsigned flags), (flags)) \
	P(X, version, cuDriverGetVersion, hipRuntimeGetVersion, (int *version), (version)) \
	P(X, device_count, cuDeviceGetCount, hipGetDeviceCount, (int *count), (count)) \
	P(X, device_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, (int *value, int attribute, int device), (value, attribute, device)) \
	P(X, device_bus_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char *id, int size, int device), (id, size, device)) \
	P(X, device_by_bus_id, cuDeviceGetByPCIBusId, hipDeviceGetByPCIBusId, (int *device, const char *id), (device, id)) \
	P(X, device_reaches, cuDeviceCanAccessPeer, hipDeviceCanAccessPeer, (int *can, int device, int peer), (can, device, peer)) \
	P(X, capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int *mode), (mode))

#define GPU_AS_CUDA(X, field, cuda, hip, parameters, arguments) X(int, field, cuda, parameters, arguments)
#define GPU_AS_HIP(X, field, cuda, hip, parameters, arguments) X(int, field, hip, parameters, arguments)
#define GPU_SHARED_FUNCTIONS(P, X) GPU_DEVICE_FUNCTIONS(P, X) GPU_RUNTIME_FUNCTIONS(P, X)

#define CUDA_ONLY_FUNCTIONS(X) \
	X(int, cuda_error_string, cuGetErrorString, (int code, const char **text), (code, text)) \
	X(int, cuda_uuid, cuDeviceGetUuid_v2, (gpu_uuid *uuid, int device), (uuid, device)) \
	X(int, cuda_retain, cuDevicePrimaryCtxRetain, (gpu_handle *context, int device), (context, device)) \
	X(int, cuda_get_context, cuCtxGetCurrent, (gpu_handle *context), (context)) \
	X(int, cuda_set_context, cuCtxSetCurrent, (gpu_handle context), (context)) \
	X(int, cuda_copy, cuMemcpyAsync, (gpu_handle dst, gpu_handle src, size_t size, gpu_handle stream), (dst, src, size, stream)) \
	X(int, cuda_wait, cuStreamWaitValue32_v2, (gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags), (stream, addr, value, flags))

#define HIP_ONLY_FUNCTIONS(X) \
	X(const char *, hip_error_string, hipGetErrorString, (int code), (code)) \
	X(int, hip_clear_error, hipGetLastError, (void), ()) \
	X(int, hip_get_device, hipGetDevice, (int *device), (device)) \
	X(int, hip_set_device, hipSetDevice, (int device), (device)) \
	X(int, hip_copy, hipMemcpyAsync, (gpu_handle dst, gpu_handle src, size_t size, int kind, gpu_handle stream), (dst, src, size, kind, stream)) \
	X(int, hip_wait, hipStreamWaitValue32, (gpu_handle stream, gpu_handle addr, uint32_t value, unsigned flags, uint32_t mask), (stream, addr, value, flags, mask))

#define CUDA_FUNCTIONS(X) GPU_SHARED_FUNCTIONS(GPU_AS_CUDA, X) CUDA_ONLY_FUNCTIONS(X)
#define HIP_FUNCTIONS(X) GPU_SHARED_FUNCTIONS(GPU_AS_HIP, X) HIP_ONLY_FUNCTIONS(X)

#define HIPRTC_FUNCTIONS(X) \
	X(int, create, hiprtcCreateProgram, (gpu_handle *program, const char *source, const char *name, int count, const char **headers, const char **names), (program, source, name, count, headers, names)) \
	X(int, compile, hiprtcCompileProgram, (gpu_handle program, int count, const char **options), (program, count, options)) \
	X(int, log_size, hiprtcGetProgramLogSize, (gpu_handle program, size_t *size), (program, size)) \
	X(int, log, hiprtcGetProgramLog, (gpu_handle program, char *log), (program, log)) \
	X(int, code_size, hiprtcGetCodeSize, (gpu_handle program, size_t *size), (program, size)) \
	X(int, code, hiprtcGetCode, (gpu_handle program, char *code), (program, code)) \
	X(int, destroy, hiprtcDestroyProgram, (gpu_handle *program), (program))

// Constants with one value in both runtimes: K(our name, CUDA's, HIP's, value).
#define GPU_CONSTANTS(K) \
	K(GPU_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue, 1) \
	K(GPU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory, 2) \
	K(GPU_NOT_READY, CUDA_ERROR_NOT_READY, hipErrorNotReady, 600) \
	K(GPU_ALREADY_REGISTERED, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, hipErrorHostMemoryAlreadyRegistered, 712) \
	K(GPU_CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, hipErrorStreamCaptureImplicit, 906) \
	K(GPU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking, 1) \
	K(GPU_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING, hipEventDisableTiming, 2) \
	K(GPU_REGISTER_PORTABLE, CU_MEMHOSTREGISTER_PORTABLE, hipHostRegisterPortable, 1) \
	K(GPU_REGISTER_MAPPED, CU_MEMHOSTREGISTER_DEVICEMAP, hipHostRegisterMapped, 2) \
	K(GPU_IPC_ENABLE_PEER, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, hipIpcMemLazyEnablePeerAccess, 1) \
	K(GPU_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID, HIP_POINTER_ATTRIBUTE_BUFFER_ID, 7) \
	K(GPU_WAIT_AT_LEAST, CU_STREAM_WAIT_VALUE_GEQ, hipStreamWaitValueGte, 0) \
	K(GPU_WAIT_EQUAL, CU_STREAM_WAIT_VALUE_EQ, hipStreamWaitValueEq, 1) \
	K(GPU_WAIT_ANY_BIT, CU_STREAM_WAIT_VALUE_AND, hipStreamWaitValueAnd, 2) \
	K(GPU_CAPTURE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL, hipStreamCaptureModeGlobal, 0) \
	K(GPU_CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed, 2)

#define CUDA_CONSTANTS(K) K(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)
#define HIP_CONSTANTS(K) K(hipDeviceAttributeMultiprocessorCount, 63) K(hipMemcpyDefault, 4) K(hipMemcpyDeviceToDeviceNoCU, 1024)

#define GPU_CONSTANT(name, cuda, hip, value) name = value,
enum { GPU_CONSTANTS(GPU_CONSTANT) CUDA_CONSTANTS(DL_CONSTANT) HIP_CONSTANTS(DL_CONSTANT) };

#endif
