// The test double of HCCL, with the limits of the chip that aclrtGetSocName gives.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../../plugins/hccl/api.h"
#include "fabric.h"

HCCL_FUNCTIONS(DL_PROTOTYPE)
const char *aclrtGetSocName(void);

enum { UNAVAILABLE = 7 };

#define REQUIRE(condition, code) \
	if (!(condition)) \
	return sim_refuse(code, "%s needs %s", __func__, #condition)
#define NEED_COMM() \
	fabric *f = (fabric *)(uintptr_t)comm; \
	REQUIRE(f != NULL && !f->closed, k_HCCL_E_PTR)

// Each device takes its calls from one thread.
static bool on_the_devices_thread(fabric *f) {
	static atomic_int threads[SIM_MAX_DEVICES];
	int device = f ? f->device : sim_current_device();
	if (device >= 0 && !f)
		threads[device] = gettid();
	return device >= 0 && threads[device] == gettid();
}

const char *HcclGetErrorString(int code) { return code == UNAVAILABLE ? "resource unavailable" : "refused by the test double"; }

int HcclGetRootInfo(hccl_root_info *info) {
	REQUIRE(sim_current_device() >= 0, k_HCCL_E_PARA);
	return fabric_make_id(info->bytes, sizeof info->bytes), 0;
}

int HcclCommInitRootInfo(uint32_t size, const hccl_root_info *info, uint32_t rank, acl_handle *comm) {
	REQUIRE(on_the_devices_thread(NULL), k_HCCL_E_PARA);
	fabric *f = fabric_join(info->bytes, size, rank, "");
	REQUIRE(f != NULL, k_HCCL_E_PARA);
	sim_log(__func__, size);
	while (!fabric_complete(f))
		usleep(500);
	REQUIRE(!fabric_has_duplicate_device(f), UNAVAILABLE);
	*comm = (uintptr_t)f;
	return 0;
}

int HcclCommDestroy(acl_handle comm) {
	NEED_COMM();
	sim_log(__func__, f->size);
	return fabric_close(f), 0;
}

int HcclGetCommAsyncError(acl_handle comm, int *code) {
	NEED_COMM();
	*code = f->error ?: f->unfinished ? sim_setting("GORUN_DOUBLE_ASYNC_ERROR", 0) : 0;
	return 0;
}

static element element_of(int type) {
	switch (type) {
	case k_HCCL_DATA_TYPE_INT8: return I8;
	case k_HCCL_DATA_TYPE_INT32: return I32;
	case k_HCCL_DATA_TYPE_INT64: return I64;
	case k_HCCL_DATA_TYPE_UINT64: return U64;
	case k_HCCL_DATA_TYPE_FP16: return F16;
	case k_HCCL_DATA_TYPE_BFP16: return BF16;
	case k_HCCL_DATA_TYPE_FP32: return F32;
	case k_HCCL_DATA_TYPE_FP64: return F64;
	}
	return NO_TYPE;
}

static bool chip_reduces(element type, int op) {
	const char *soc = aclrtGetSocName();
	bool first_generation = !strcmp(soc, "Ascend910A") || !strcmp(soc, "Ascend910B");
	if (type == U64 || type == F64)
		return strstr(soc, "950");
	return type != BF16 || (!first_generation && op != k_HCCL_REDUCE_PROD);
}

static int enqueue(const char *call, acl_handle comm, acl_handle stream, operation *ops, int count) {
	NEED_COMM();
	REQUIRE(on_the_devices_thread(f), k_HCCL_E_PARA);
	REQUIRE(stream != 0 && sim_stream_find(stream), k_HCCL_E_PTR);
	for (operation *op = ops; op < ops + count; op++) {
		const char *wrong = op->kind >= SEND && op->root == f->rank ? "a rank cannot send to itself" : fabric_check(f, op);
		if (wrong)
			return sim_refuse(k_HCCL_E_PARA, "%s: %s", call, wrong);
	}
	fabric_enqueue(f, sim_stream_find(stream), call, ops, count, k_HCCL_E_PARA);
	return 0;
}

#define ENQUEUE(...) return enqueue(__func__, comm, stream, &(operation){.count = count, .type = element_of(type), __VA_ARGS__}, 1)
#define ENQUEUE_REDUCTION(...) \
	static const reduction reductions[] = {[k_HCCL_REDUCE_SUM] = SUM, [k_HCCL_REDUCE_PROD] = PROD, [k_HCCL_REDUCE_MAX] = MAX, [k_HCCL_REDUCE_MIN] = MIN}; \
	REQUIRE(op >= 0 && op <= k_HCCL_REDUCE_MIN && chip_reduces(element_of(type), op), k_HCCL_E_NOT_SUPPORT); \
	ENQUEUE(.reduction = reductions[op], .dst = dst, .src = src, __VA_ARGS__)

int HcclAllReduce(acl_handle src, acl_handle dst, uint64_t count, int type, int op, acl_handle comm, acl_handle stream) {
	ENQUEUE_REDUCTION(.kind = ALL_REDUCE);
}

int HcclReduce(acl_handle src, acl_handle dst, uint64_t count, int type, int op, uint32_t root, acl_handle comm, acl_handle stream) {
	REQUIRE(element_of(type) != NO_TYPE && sim_on_device(dst, count * element_size(element_of(type))), k_HCCL_E_PTR);
	ENQUEUE_REDUCTION(.kind = REDUCE, .root = root);
}

int HcclReduceScatter(acl_handle src, acl_handle dst, uint64_t count, int type, int op, acl_handle comm, acl_handle stream) {
	ENQUEUE_REDUCTION(.kind = REDUCE_SCATTER);
}

int HcclBroadcast(acl_handle buffer, uint64_t count, int type, uint32_t root, acl_handle comm, acl_handle stream) {
	ENQUEUE(.kind = BROADCAST, .dst = buffer, .src = buffer, .root = root);
}

int HcclAllGather(acl_handle src, acl_handle dst, uint64_t count, int type, acl_handle comm, acl_handle stream) {
	ENQUEUE(.kind = ALL_GATHER, .dst = dst, .src = src);
}

int HcclScatter(acl_handle src, acl_handle dst, uint64_t count, int type, uint32_t root, acl_handle comm, acl_handle stream) {
	ENQUEUE(.kind = SCATTER, .dst = dst, .src = src, .root = root);
}

int HcclAlltoAll(acl_handle src, uint64_t count, int type, acl_handle dst, uint64_t dst_count, int dst_type, acl_handle comm, acl_handle stream) {
	REQUIRE(count == dst_count && type == dst_type, k_HCCL_E_PARA);
	ENQUEUE(.kind = ALL_TO_ALL, .dst = dst, .src = src);
}

int HcclBarrier(acl_handle comm, acl_handle stream) { return enqueue(__func__, comm, stream, &(operation){.kind = BARRIER}, 1); }

int HcclBatchSendRecv(hccl_item *items, uint32_t count, acl_handle comm, acl_handle stream) {
	REQUIRE(items != NULL && count > 0, k_HCCL_E_PTR);
	operation *ops = sim_new(count * sizeof *ops);
	for (uint32_t i = 0; i < count; i++)
		ops[i] = (operation){.kind = items[i].sendRecvType == k_HCCL_SEND ? SEND : RECV, .type = element_of(items[i].dataType),
		                     .root = items[i].remoteRank, .dst = items[i].buf, .src = items[i].buf, .count = items[i].count};
	int code = enqueue(__func__, comm, stream, ops, count);
	free(ops);
	return code;
}
