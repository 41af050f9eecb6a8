// What the double offers of HCCL, in CANN's own types.
#ifndef GORUN_DOUBLE_HCCL_H
#define GORUN_DOUBLE_HCCL_H

#include "../acl/acl.h"

typedef void *HcclComm;
typedef enum {
	HCCL_SUCCESS,
	HCCL_E_PARA,
	HCCL_E_PTR,
	HCCL_E_NOT_SUPPORT = 5,
	HCCL_E_UNAVAIL = 7,
	HCCL_E_TIMEOUT = 9,
	HCCL_E_AGAIN = 20,
} HcclResult;
typedef enum { HCCL_REDUCE_SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN } HcclReduceOp;
typedef enum {
	HCCL_DATA_TYPE_INT8,
	HCCL_DATA_TYPE_INT32 = 2,
	HCCL_DATA_TYPE_FP16,
	HCCL_DATA_TYPE_FP32,
	HCCL_DATA_TYPE_INT64,
	HCCL_DATA_TYPE_UINT64,
	HCCL_DATA_TYPE_FP64 = 10,
	HCCL_DATA_TYPE_BFP16,
} HcclDataType;
typedef enum { HCCL_SEND, HCCL_RECV } HcclSendRecvType;
typedef struct {
	char internal[4108];
} HcclRootInfo;
typedef struct {
	HcclSendRecvType sendRecvType;
	void *buf;
	uint64_t count;
	HcclDataType dataType;
	uint32_t remoteRank;
} HcclSendRecvItem;

const char *HcclGetErrorString(HcclResult code);
HcclResult HcclGetRootInfo(HcclRootInfo *info);
HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo *info, uint32_t rank, HcclComm *comm);
HcclResult HcclCommDestroy(HcclComm comm);
HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *code);

HcclResult HcclAllReduce(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                         aclrtStream stream);
HcclResult HcclReduce(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, uint32_t root,
                      HcclComm comm, aclrtStream stream);
HcclResult HcclReduceScatter(void *src, void *dst, uint64_t count, HcclDataType type, HcclReduceOp op, HcclComm comm,
                             aclrtStream stream);
HcclResult HcclBroadcast(void *buffer, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                         aclrtStream stream);
HcclResult HcclAllGather(void *src, void *dst, uint64_t count, HcclDataType type, HcclComm comm, aclrtStream stream);
HcclResult HcclScatter(void *src, void *dst, uint64_t count, HcclDataType type, uint32_t root, HcclComm comm,
                       aclrtStream stream);
HcclResult HcclAlltoAll(const void *src, uint64_t count, HcclDataType type, const void *dst, uint64_t dst_count,
                        HcclDataType dst_type, HcclComm comm, aclrtStream stream);
HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);
HcclResult HcclBatchSendRecv(HcclSendRecvItem *items, uint32_t count, HcclComm comm, aclrtStream stream);

#endif
