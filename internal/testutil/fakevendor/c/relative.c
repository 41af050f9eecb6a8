// A relative of NCCL, over NCCL's double, that differs in each way that the kit provides for.
// It has other names and numbers, a longer id, blocking communicators that are made and freed
// in lists, no version, no last error, no ReduceScatter, no average, and few types.
#include "../../../../plugins/ncclkit/api.h"
#include "device.h"

NCCL_FUNCTIONS(DL_PROTOTYPE)

typedef struct {
	nccl_id inner;
	uint64_t hash;
} rel_id;
enum { HASH = 0x5eed };

// -1 is refused below.
static int type(int t) { return t == 0x20 ? k_ncclUint8 : t == 0x12 ? k_ncclInt32 : t == 0x32 ? k_ncclFloat32 : -1; }
static int reduction(int r) { return r == 1 ? k_ncclSum : r == 2 ? k_ncclMin : r == 3 ? k_ncclMax : -1; }

int relGetCliqueId(rel_id *id) { return id->hash = HASH, ncclGetUniqueId(&id->inner); }

int relInitComms(nccl_handle *comms, int count, const int *devices, const int *ranks, int size, const rel_id *id) {
	if (count != 1 || devices[0] != sim_current_device() || id->hash != HASH)
		return sim_refuse(k_ncclInvalidArgument, "%s: the count, device or id is wrong", __func__);
	return ncclCommInitRank(comms, size, id->inner, ranks[0]);
}

int relDestroyComms(const nccl_handle *comms, int count) { return count == 1 ? ncclCommDestroy(comms[0]) : sim_refuse(1, "one at a time"); }
int relAbortComm(nccl_handle comm) { return ncclCommAbort(comm); }

int relGetCommAsyncError(nccl_handle comm) {
	int code = 0;
	return ncclCommGetAsyncError(comm, &code) ?: code;
}

int relGroupStart(void) { return ncclGroupStart(); }
int relGroupEnd(void) { return ncclGroupEnd(); }

int relAllReduce(nccl_handle src, nccl_handle dst, size_t count, int t, int r, nccl_handle comm, nccl_handle stream) {
	return ncclAllReduce(src, dst, count, type(t), reduction(r), comm, stream);
}

int relReduce(nccl_handle src, nccl_handle dst, size_t count, int t, int r, int root, nccl_handle comm, nccl_handle stream) {
	return ncclReduce(src, dst, count, type(t), reduction(r), root, comm, stream);
}

int relBroadcast(nccl_handle src, nccl_handle dst, size_t count, int t, int root, nccl_handle comm, nccl_handle stream) {
	return ncclBroadcast(src, dst, count, type(t), root, comm, stream);
}

int relAllGather(nccl_handle src, nccl_handle dst, size_t count, int t, nccl_handle comm, nccl_handle stream) {
	return ncclAllGather(src, dst, count, type(t), comm, stream);
}

int relSend(nccl_handle src, size_t count, int t, int peer, nccl_handle comm, nccl_handle stream) {
	return ncclSend(src, count, type(t), peer, comm, stream);
}

int relRecv(nccl_handle dst, size_t count, int t, int peer, nccl_handle comm, nccl_handle stream) {
	return ncclRecv(dst, count, type(t), peer, comm, stream);
}
