// The test double of HCCL, with the limits of the chip that aclrtGetSocName gives.
// GORUN_DOUBLE_SECOND_US is the length of a second in its time-outs, and
// GORUN_DOUBLE_CANN_YEAR is the year of the release that it stands for.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cann/hccl/hccl.h"
#include "fabric.h"

void ascend_fail_task(int device, sim_stream *stream);

#define REQUIRE(condition, code) \
	if (!(condition)) \
	return sim_refuse(code, "%s needs %s", __func__, #condition)
#define NEED_COMM() \
	fabric *f = comm; \
	REQUIRE(f != NULL && !f->closed, HCCL_E_PTR)

// Each device takes its calls from one thread.
static bool on_the_devices_thread(fabric *f) {
	static atomic_int threads[SIM_MAX_DEVICES];
	int device = f ? f->device : sim_current_device();
	if (device >= 0 && !f)
		threads[device] = gettid();
	return device >= 0 && threads[device] == gettid();
}

static bool first_generation(void) {
	const char *soc = aclrtGetSocName();
	return !strcmp(soc, "Ascend910A") || !strcmp(soc, "Ascend910B");
}

static bool inference_chip(void) { return strstr(aclrtGetSocName(), "310P"); }
static long connect_seconds(void) { return sim_setting("HCCL_CONNECT_TIMEOUT", 120); }
static long exec_seconds(void) { return sim_setting("HCCL_EXEC_TIMEOUT", 1836); }
static long microseconds(long seconds) { return seconds * sim_setting("GORUN_DOUBLE_SECOND_US", 1000000); }

// Only the later chips take 0, which means for ever.
static bool timeouts_in_range(void) {
	bool early_chip = first_generation() || inference_chip();
	return connect_seconds() >= 120 && connect_seconds() <= 7200 &&
	       (!early_chip || (exec_seconds() > 0 && exec_seconds() <= 17340));
}

const char *HcclGetErrorString(HcclResult code) { return code == HCCL_E_UNAVAIL ? "resource unavailable" : "refused by the test double"; }

HcclResult HcclGetRootInfo(HcclRootInfo *info) {
	REQUIRE(sim_current_device() >= 0, HCCL_E_PARA);
	return fabric_make_id(info->internal, sizeof info->internal), 0;
}

HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo *info, uint32_t rank, HcclComm *comm) {
	REQUIRE(on_the_devices_thread(NULL), HCCL_E_PARA);
	REQUIRE(timeouts_in_range(), HCCL_E_PARA);
	REQUIRE(!first_generation() || (size & (size - 1)) == 0, HCCL_E_PARA);
	fabric *f = fabric_join(info->internal, size, rank, "");
	REQUIRE(f != NULL, HCCL_E_PARA);
	sim_log(__func__, size);
	// A join that a test has given up goes on, and getenv may crash while a later test sets variables.
	const long limit = microseconds(connect_seconds());
	for (long waited = 0; !fabric_complete(f); waited += 500, usleep(500))
		if (waited > limit)
			return HCCL_E_TIMEOUT;
	REQUIRE(!fabric_has_duplicate_device(f), HCCL_E_UNAVAIL);
	f->in_turn = true;
	*comm = f;
	return 0;
}

HcclResult HcclCommDestroy(HcclComm comm) {
	NEED_COMM();
	sim_log(__func__, f->size);
	return fabric_close(f), 0;
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *code) {
	NEED_COMM();
	*code = f->error ?: f->unfinished ? sim_setting("GORUN_DOUBLE_ASYNC_ERROR", 0) : 0;
	return 0;
}

static element element_of(HcclDataType type) {
	switch (type) {
	case HCCL_DATA_TYPE_INT8: return I8;
	case HCCL_DATA_TYPE_INT32: return I32;
	case HCCL_DATA_TYPE_INT64: return I64;
	case HCCL_DATA_TYPE_UINT64: return U64;
	case HCCL_DATA_TYPE_FP16: return F16;
	case HCCL_DATA_TYPE_BFP16: return BF16;
	case HCCL_DATA_TYPE_FP32: return F32;
	case HCCL_DATA_TYPE_FP64: return F64;
	}
	return NO_TYPE;
}

static bool chip_reduces(element type, HcclReduceOp op) {
	if (type == U64 || type == F64)
		return strstr(aclrtGetSocName(), "950");
	if (inference_chip())
		return type != I64 && type != BF16;
	return type != BF16 || (!first_generation() && op != HCCL_REDUCE_PROD);
}

static bool chip_has(kind k) {
	return !inference_chip() || (k != REDUCE && k != BROADCAST && k != SCATTER && k != SEND && k != RECV);
}

typedef struct {
	fabric *fabric;
	sim_stream *stream;
} task;

// The first operation also connects to the peers, which has a time-out of its own.
static void begin_task(void *data) {
	fabric *f = ((task *)data)->fabric;
	long seconds = exec_seconds();
	if (!f->connected && (seconds == 0 || seconds > connect_seconds()))
		seconds = connect_seconds();
	f->patience_us = microseconds(seconds);
	f->connected = true;
}

static void end_task(void *data) {
	task *t = data;
	if (atomic_exchange(&t->fabric->timed_out, false))
		ascend_fail_task(t->fabric->device, t->stream);
}

static HcclResult enqueue(const char *call, HcclComm comm, aclrtStream stream, operation *ops, int count) {
	NEED_COMM();
	REQUIRE(on_the_devices_thread(f), HCCL_E_PARA);
	task t = {f, stream ? sim_stream_find((uintptr_t)stream) : NULL};
	REQUIRE(t.stream != NULL, HCCL_E_PTR);
	REQUIRE(chip_has(ops->kind), HCCL_E_NOT_SUPPORT);
	for (operation *op = ops; op < ops + count; op++) {
		const char *wrong = op->kind >= SEND && op->root == f->rank ? "a rank cannot send to itself" : fabric_check(f, op);
		if (wrong)
			return sim_refuse(HCCL_E_PARA, "%s: %s", call, wrong);
	}
	sim_enqueue(t.stream, NULL, 0, begin_task, &t, sizeof t);
	fabric_enqueue(f, t.stream, call, ops, count, HCCL_E_PARA);
	sim_enqueue(t.stream, NULL, 0, end_task, &t, sizeof t);
	return 0;
}

#define BUFFERS(to, from) .dst = (uintptr_t)to, .src = (uintptr_t)from
#define ENQUEUE(...) return enqueue(__func__, comm, stream, &(operation){.count = count, .type = element_of(type), __VA_ARGS__}, 1)
#define ENQUEUE_REDUCTION(...) \
	static const reduction reductions[] = {[HCCL_REDUCE_SUM] = SUM, [HCCL_REDUCE_PROD] = PROD, [HCCL_REDUCE_MAX] = MAX, [HCCL_REDUCE_MIN] = MIN}; \
	REQUIRE(op <= HCCL_REDUCE_MIN && chip_reduces(element_of(type), op), HCCL_E_NOT_SUPPORT); \
	ENQUEUE(.reduction = reductions[op], BUFFERS(dst, src), __VA_ARGS__)

HcclResult HcclAllReduce(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                         aclrtStream stream) {
	ENQUEUE_REDUCTION(.kind = ALL_REDUCE);
}

HcclResult HcclReduce(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root,
                      HcclComm comm, aclrtStream stream) {
	REQUIRE(element_of(type) != NO_TYPE && sim_on_device((uintptr_t)dst, count * element_size(element_of(type))), HCCL_E_PTR);
	ENQUEUE_REDUCTION(.kind = REDUCE, .root = root);
}

HcclResult HcclReduceScatter(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream) {
	ENQUEUE_REDUCTION(.kind = REDUCE_SCATTER);
}

HcclResult HcclBroadcast(void *buffer, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                         aclrtStream stream) {
	ENQUEUE(.kind = BROADCAST, BUFFERS(buffer, buffer), .root = root);
}

HcclResult HcclAllGather(void *src, void *dst, uint64_t count, HcclDataType type, HcclComm comm, aclrtStream stream) {
	ENQUEUE(.kind = ALL_GATHER, BUFFERS(dst, src));
}

HcclResult HcclScatter(void *src, void *dst, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                       aclrtStream stream) {
	ENQUEUE(.kind = SCATTER, BUFFERS(dst, src), .root = root);
}

HcclResult HcclAlltoAll(const void *src, uint64_t count, HcclDataType type, const void *dst, uint64_t dst_count,
                        HcclDataType dst_type, HcclComm comm, aclrtStream stream) {
	REQUIRE(count == dst_count && type == dst_type, HCCL_E_PARA);
	ENQUEUE(.kind = ALL_TO_ALL, BUFFERS(dst, src));
}

HcclResult HcclBarrier(HcclComm comm, aclrtStream stream) { return enqueue(__func__, comm, stream, &(operation){.kind = BARRIER}, 1); }

// Sends run in turn, from the rank before this one downwards, and receives from the next one upwards.
HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, HcclComm comm, aclrtStream stream) {
	NEED_COMM();
	REQUIRE(items != NULL && count > 0, HCCL_E_PTR);
	int uses[2][FABRIC_MAX_RANKS] = {{0}};
	for (HcclSendRecvItem *i = items; i < items + count; i++) {
		REQUIRE(i->sendRecvType <= HCCL_RECV && i->remoteRank < (uint32_t)f->size, HCCL_E_PARA);
		if (uses[i->sendRecvType][i->remoteRank]++ && sim_setting("GORUN_DOUBLE_CANN_YEAR", 2026) <= 2024)
			return HCCL_E_PARA; // no document forbids it, so only this answer tells
	}
	operation *ops = sim_new(count * sizeof *ops), *next = ops;
	for (int distance = 0; distance < f->size; distance++)
		for (HcclSendRecvItem *i = items; i < items + count; i++) {
			bool send = i->sendRecvType == HCCL_SEND;
			int peer = (f->rank + (send ? f->size - distance : distance)) % f->size;
			if (i->remoteRank == (uint32_t)peer)
				*next++ = (operation){.kind = send ? SEND : RECV, .type = element_of(i->dataType), .root = peer,
				                      .count = i->count, BUFFERS(i->buf, i->buf)};
		}
	HcclResult code = enqueue(__func__, comm, stream, ops, count);
	free(ops);
	return code;
}
