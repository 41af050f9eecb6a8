// The parts of NCCL that gorun calls. Its relatives have the same functions under other names.
#ifndef GORUN_NCCL_API_H
#define GORUN_NCCL_API_H

#include "../../internal/device/dlopen/table.h"

// A device address, a communicator or a stream.
typedef uint64_t nccl_handle;
typedef struct {
	char bytes[128];
} nccl_id;

// The start of ncclConfig_t. The library reads size bytes and gives the rest their defaults.
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking, cgaClusterSize, minCTAs, maxCTAs;
	const char *netName;
	int splitShare, trafficClass;
	const char *commName;
} nccl_config;
#define NCCL_CONFIG_MAGIC 0xcafebeef

#define NCCL_FUNCTIONS(X) \
	X(int, version, ncclGetVersion, (int *version), (version)) \
	X(const char *, error_string, ncclGetErrorString, (int code), (code)) \
	X(const char *, last_error, ncclGetLastError, (nccl_handle comm), (comm)) \
	X(int, unique_id, ncclGetUniqueId, (nccl_id *id), (id)) \
	X(int, init, ncclCommInitRankConfig, (nccl_handle *comm, int size, nccl_id id, int rank, void *config), (comm, size, id, rank, config)) \
	X(int, init_blocking, ncclCommInitRank, (nccl_handle *comm, int size, nccl_id id, int rank), (comm, size, id, rank)) \
	X(int, async_error, ncclCommGetAsyncError, (nccl_handle comm, int *code), (comm, code)) \
	X(int, destroy, ncclCommDestroy, (nccl_handle comm), (comm)) \
	X(int, abort, ncclCommAbort, (nccl_handle comm), (comm)) \
	X(int, group_start, ncclGroupStart, (), ()) \
	X(int, group_end, ncclGroupEnd, (), ()) \
	X(int, all_reduce, ncclAllReduce, (nccl_handle src, nccl_handle dst, size_t count, int type, int op, nccl_handle comm, nccl_handle stream), (src, dst, count, type, op, comm, stream)) \
	X(int, reduce, ncclReduce, (nccl_handle src, nccl_handle dst, size_t count, int type, int op, int root, nccl_handle comm, nccl_handle stream), (src, dst, count, type, op, root, comm, stream)) \
	X(int, reduce_scatter, ncclReduceScatter, (nccl_handle src, nccl_handle dst, size_t count, int type, int op, nccl_handle comm, nccl_handle stream), (src, dst, count, type, op, comm, stream)) \
	X(int, broadcast, ncclBroadcast, (nccl_handle src, nccl_handle dst, size_t count, int type, int root, nccl_handle comm, nccl_handle stream), (src, dst, count, type, root, comm, stream)) \
	X(int, all_gather, ncclAllGather, (nccl_handle src, nccl_handle dst, size_t count, int type, nccl_handle comm, nccl_handle stream), (src, dst, count, type, comm, stream)) \
	X(int, send, ncclSend, (nccl_handle src, size_t count, int type, int peer, nccl_handle comm, nccl_handle stream), (src, count, type, peer, comm, stream)) \
	X(int, recv, ncclRecv, (nccl_handle dst, size_t count, int type, int peer, nccl_handle comm, nccl_handle stream), (dst, count, type, peer, comm, stream))

#define NCCL_CONSTANTS(K) \
	K(ncclUnhandledCudaError, 1) K(ncclSystemError, 2) K(ncclInvalidArgument, 4) K(ncclInvalidUsage, 5) K(ncclRemoteError, 6) K(ncclInProgress, 7) \
	K(ncclInt8, 0) K(ncclUint8, 1) K(ncclInt32, 2) K(ncclUint32, 3) K(ncclInt64, 4) K(ncclUint64, 5) \
	K(ncclFloat16, 6) K(ncclFloat32, 7) K(ncclFloat64, 8) K(ncclBfloat16, 9) \
	K(ncclSum, 0) K(ncclProd, 1) K(ncclMax, 2) K(ncclMin, 3) K(ncclAvg, 4)

enum { NCCL_CONSTANTS(DL_CONSTANT) };

#endif
