/* What a function of gorun.h hands to Go. One entry point keeps the guards against forks and panics in one place. */
#ifndef GORUN_REQUEST_H
#define GORUN_REQUEST_H

#include "gorun.h"

enum function {
	/* These have the values of backend.Kind. */
	fnAllReduce = 1, fnReduce, fnBroadcast, fnAllGather, fnGather, fnScatter, fnReduceScatter, fnAllToAll,
	fnAllGatherV, fnGatherV, fnScatterV, fnReduceScatterV, fnAllToAllV, fnBarrier, fnBatch, fnCopy,

	fnInit = 100, fnSplit, fnSubgroup, fnClose, fnAbort, fnRank, fnSize, fnGet,
	fnAlloc, fnAllocHost, fnFree, fnWorkWait, fnWorkFree, fnAfter, fnSynchronize, fnProbe
};

typedef struct {
	int culprit;
	char message[4096];
} failure;

/* Handles and device addresses are no pointers, so Go must see them as integers. */
typedef struct {
	int function;
	uintptr_t comm, work, send, recv;
	size_t count;
	int datatype, op, root, color, key;
	const size_t *counts, *sendCounts;
	const gorunCall_t *call;
	const void *in;
	void *out;
	failure *failure;
} request;

#endif
