// The parts of AscendCL and HCCL that gorun calls.
#ifndef GORUN_HCCL_API_H
#define GORUN_HCCL_API_H

#include "../../internal/device/dlopen/table.h"

// An address, or a context, stream, event or communicator.
typedef uint64_t acl_handle;
typedef void (*acl_host_function)(void *);
typedef struct {
	char bytes[4108];
} hccl_root_info;
typedef struct {
	int sendRecvType;
	acl_handle buf;
	uint64_t count;
	int dataType;
	uint32_t remoteRank;
} hccl_item;

// Functions that need a current context.
#define ACL_CONTEXT_FUNCTIONS(X) \
	X(int, mem_alloc, aclrtMalloc, (acl_handle *addr, size_t size, int policy), (addr, size, policy)) \
	X(int, mem_free, aclrtFree, (acl_handle addr), (addr)) \
	X(int, host_alloc, aclrtMallocHost, (void **host, size_t size), (host, size)) \
	X(int, host_free, aclrtFreeHost, (void *host), (host)) \
	X(int, copy, aclrtMemcpyAsync, (acl_handle dst, size_t room, acl_handle src, size_t size, int kind, acl_handle stream), (dst, room, src, size, kind, stream)) \
	X(int, stream_create, aclrtCreateStream, (acl_handle *stream), (stream)) \
	X(int, stream_failure_mode, aclrtSetStreamFailureMode, (acl_handle stream, uint64_t mode), (stream, mode)) \
	X(int, stream_destroy, aclrtDestroyStream, (acl_handle stream), (stream)) \
	X(int, stream_query, aclrtStreamQuery, (acl_handle stream, int *status), (stream, status)) \
	X(int, stream_synchronize, aclrtSynchronizeStream, (acl_handle stream), (stream)) \
	X(int, stream_wait_event, aclrtStreamWaitEvent, (acl_handle stream, acl_handle event), (stream, event)) \
	X(int, event_create, aclrtCreateEventExWithFlag, (acl_handle *event, uint32_t flags), (event, flags)) \
	X(int, event_destroy, aclrtDestroyEvent, (acl_handle event), (event)) \
	X(int, event_record, aclrtRecordEvent, (acl_handle event, acl_handle stream), (event, stream)) \
	X(int, event_query, aclrtQueryEventStatus, (acl_handle event, int *status), (event, status))

// The same, in recent releases only.
#define ACL_OPTIONAL_FUNCTIONS(X) \
	X(int, stream_abort, aclrtStreamAbort, (acl_handle stream), (stream)) \
	X(int, stream_call, aclrtLaunchHostFunc, (acl_handle stream, acl_host_function function, void *data), (stream, function, data))

#define ACL_RUNTIME_FUNCTIONS(X) \
	X(int, init, aclInit, (const char *config), (config)) \
	X(const char *, recent_error, aclGetRecentErrMsg, (), ()) \
	X(const char *, soc_name, aclrtGetSocName, (), ()) \
	X(int, device_count, aclrtGetDeviceCount, (uint32_t *count), (count)) \
	X(int, set_device, aclrtSetDevice, (int32_t device), (device)) \
	X(int, get_context, aclrtGetCurrentContext, (acl_handle *context), (context)) \
	X(int, set_context, aclrtSetCurrentContext, (acl_handle context), (context))

#define ACL_FUNCTIONS(X) ACL_CONTEXT_FUNCTIONS(X) ACL_RUNTIME_FUNCTIONS(X) ACL_OPTIONAL_FUNCTIONS(X)

#define HCCL_FUNCTIONS(X) \
	X(const char *, error_string, HcclGetErrorString, (int code), (code)) \
	X(int, get_root_info, HcclGetRootInfo, (hccl_root_info *info), (info)) \
	X(int, init, HcclCommInitRootInfo, (uint32_t size, const hccl_root_info *info, uint32_t rank, acl_handle *comm), (size, info, rank, comm)) \
	X(int, destroy, HcclCommDestroy, (acl_handle comm), (comm)) \
	X(int, async_error, HcclGetCommAsyncError, (acl_handle comm, int *code), (comm, code)) \
	X(int, all_reduce, HcclAllReduce, (acl_handle src, acl_handle dst, uint64_t count, int type, int op, acl_handle comm, acl_handle stream), (src, dst, count, type, op, comm, stream)) \
	X(int, reduce, HcclReduce, (acl_handle src, acl_handle dst, uint64_t count, int type, int op, uint32_t root, acl_handle comm, acl_handle stream), (src, dst, count, type, op, root, comm, stream)) \
	X(int, reduce_scatter, HcclReduceScatter, (acl_handle src, acl_handle dst, uint64_t count, int type, int op, acl_handle comm, acl_handle stream), (src, dst, count, type, op, comm, stream)) \
	X(int, broadcast, HcclBroadcast, (acl_handle buffer, uint64_t count, int type, uint32_t root, acl_handle comm, acl_handle stream), (buffer, count, type, root, comm, stream)) \
	X(int, all_gather, HcclAllGather, (acl_handle src, acl_handle dst, uint64_t count, int type, acl_handle comm, acl_handle stream), (src, dst, count, type, comm, stream)) \
	X(int, scatter, HcclScatter, (acl_handle src, acl_handle dst, uint64_t count, int type, uint32_t root, acl_handle comm, acl_handle stream), (src, dst, count, type, root, comm, stream)) \
	X(int, all_to_all, HcclAlltoAll, (acl_handle src, uint64_t src_count, int src_type, acl_handle dst, uint64_t dst_count, int dst_type, acl_handle comm, acl_handle stream), \
	  (src, src_count, src_type, dst, dst_count, dst_type, comm, stream)) \
	X(int, barrier, HcclBarrier, (acl_handle comm, acl_handle stream), (comm, stream)) \
	X(int, batch, HcclBatchSendRecv, (hccl_item *items, uint32_t count, acl_handle comm, acl_handle stream), (items, count, comm, stream))

#define ACL_CONSTANTS(K) \
	K(ACL_ERROR_REPEAT_INITIALIZE, 100002) K(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001) K(ACL_MEM_MALLOC_HUGE_FIRST, 0) \
	K(ACL_MEMCPY_HOST_TO_DEVICE, 1) K(ACL_MEMCPY_DEVICE_TO_HOST, 2) K(ACL_MEMCPY_DEVICE_TO_DEVICE, 3) \
	K(ACL_EVENT_SYNC, 1) K(ACL_EVENT_CAPTURE_STREAM_PROGRESS, 2) \
	K(ACL_EVENT_RECORDED_STATUS_COMPLETE, 1) K(ACL_STREAM_STATUS_COMPLETE, 0) K(ACL_STOP_ON_FAILURE, 1)

#define HCCL_CONSTANTS(K) \
	K(HCCL_E_PARA, 1) K(HCCL_E_PTR, 2) K(HCCL_E_NOT_SUPPORT, 5) K(HCCL_E_AGAIN, 20) \
	K(HCCL_DATA_TYPE_INT8, 0) K(HCCL_DATA_TYPE_INT32, 2) K(HCCL_DATA_TYPE_FP16, 3) K(HCCL_DATA_TYPE_FP32, 4) K(HCCL_DATA_TYPE_INT64, 5) \
	K(HCCL_DATA_TYPE_UINT64, 6) K(HCCL_DATA_TYPE_FP64, 10) K(HCCL_DATA_TYPE_BFP16, 11) \
	K(HCCL_REDUCE_SUM, 0) K(HCCL_REDUCE_PROD, 1) K(HCCL_REDUCE_MAX, 2) K(HCCL_REDUCE_MIN, 3) \
	K(HCCL_SEND, 0) K(HCCL_RECV, 1)

enum { ACL_CONSTANTS(DL_CONSTANT) HCCL_CONSTANTS(DL_CONSTANT) };

#endif
