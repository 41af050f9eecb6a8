/* The functions of gorun.h. Each describes its arguments in a request for Go. */
#include <pthread.h>
#include <stdlib.h>

#include "request.h"

int serveGorunRequest(request *r);

/* Not __thread: Go makes a library's thread-local data static, of which dlopen has little to give. */
static pthread_key_t failure_key;
static int forked;

static void note_fork(void) { forked = 1; }

__attribute__((constructor)) static void set_up(void) {
	pthread_key_create(&failure_key, free);
	pthread_atfork(NULL, NULL, note_fork);
}

static gorunResult_t serve(request *r) {
	failure met;
	gorunResult_t result = gorunRefused;
	r->failure = &met;
	if (forked) /* Go's threads did not come along, so entering it could hang. */
		met = (failure){-1, "gorun cannot be used in a forked child: use it in the parent, or start the child with exec"};
	else
		result = (gorunResult_t)serveGorunRequest(r);
	if (result != gorunSuccess) {
		failure *kept = pthread_getspecific(failure_key);
		if (!kept && (kept = malloc(sizeof *kept)))
			pthread_setspecific(failure_key, kept);
		if (kept)
			*kept = met;
	}
	return result;
}

static const failure *last_failure(void) {
	static const failure none = {-1, ""};
	const failure *kept = pthread_getspecific(failure_key);
	return kept ? kept : &none;
}

#define SERVE(...) serve(&(request){.function = __VA_ARGS__})
#define ON_COMM(...) SERVE(__VA_ARGS__, .comm = (uintptr_t)comm)
#define OPERATE(...) ON_COMM(__VA_ARGS__, .send = (uintptr_t)send, .recv = (uintptr_t)recv, .datatype = (int)type, .call = call)

int gorunGetVersion(void) { return GORUN_API_VERSION; }
const char *gorunGetLastError(void) { return last_failure()->message; }
int gorunGetLastCulprit(void) { return last_failure()->culprit; }

const char *gorunGetErrorString(gorunResult_t result) {
	static const char *const texts[] = {
		"success", "invalid argument", "refused by the backend or placement", "the communicator is aborted",
		"the communicator is closed", "still in progress", "system error", "internal error",
	};
	return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result";
}

gorunResult_t gorunInit(gorunComm_t *world, const char *const *options) { return SERVE(fnInit, .in = options, .out = world); }
gorunResult_t gorunCommSplit(gorunComm_t comm, int color, int key, gorunComm_t *part) { return ON_COMM(fnSplit, .color = color, .key = key, .out = part); }
gorunResult_t gorunCommSubgroup(gorunComm_t comm, const int *ranks, size_t count, gorunComm_t *part) { return ON_COMM(fnSubgroup, .in = ranks, .count = count, .out = part); }
gorunResult_t gorunCommClose(gorunComm_t comm) { return ON_COMM(fnClose); }
gorunResult_t gorunCommAbort(gorunComm_t comm, const char *reason) { return ON_COMM(fnAbort, .in = reason); }
gorunResult_t gorunCommRank(gorunComm_t comm, int *rank) { return ON_COMM(fnRank, .out = rank); }
gorunResult_t gorunCommSize(gorunComm_t comm, int *size) { return ON_COMM(fnSize, .out = size); }
gorunResult_t gorunCommGet(gorunComm_t comm, const char *key, char *value, size_t capacity) { return ON_COMM(fnGet, .in = key, .out = value, .count = capacity); }

gorunResult_t gorunAlloc(gorunComm_t comm, size_t bytes, void **pointer) { return ON_COMM(fnAlloc, .count = bytes, .out = pointer); }
gorunResult_t gorunAllocHost(gorunComm_t comm, size_t bytes, void **pointer) { return ON_COMM(fnAllocHost, .count = bytes, .out = pointer); }
gorunResult_t gorunFree(void *pointer) { return SERVE(fnFree, .recv = (uintptr_t)pointer); }

gorunResult_t gorunWorkWait(gorunWork_t work, int milliseconds) { return SERVE(fnWorkWait, .work = (uintptr_t)work, .key = milliseconds); }
gorunResult_t gorunWorkFree(gorunWork_t work) { return SERVE(fnWorkFree, .work = (uintptr_t)work); }
gorunResult_t gorunStreamAfter(gorunWork_t work, gorunComm_t comm, const gorunCall_t *call) { return ON_COMM(fnAfter, .work = (uintptr_t)work, .call = call); }
gorunResult_t gorunStreamSynchronize(gorunComm_t comm, const gorunCall_t *call) { return ON_COMM(fnSynchronize, .call = call); }

gorunResult_t gorunAllReduce(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnAllReduce, .count = count, .op = (int)op); }
gorunResult_t gorunReduce(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, int root, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnReduce, .count = count, .op = (int)op, .root = root); }
gorunResult_t gorunAllGather(const void *send, void *recv, size_t count, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnAllGather, .count = count); }
gorunResult_t gorunGather(const void *send, void *recv, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnGather, .count = count, .root = root); }
gorunResult_t gorunScatter(const void *send, void *recv, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnScatter, .count = count, .root = root); }
gorunResult_t gorunReduceScatter(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnReduceScatter, .count = count, .op = (int)op); }
gorunResult_t gorunAllToAll(const void *send, void *recv, size_t count, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnAllToAll, .count = count); }
gorunResult_t gorunAllGatherV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnAllGatherV, .counts = counts); }
gorunResult_t gorunGatherV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnGatherV, .counts = counts, .root = root); }
gorunResult_t gorunScatterV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnScatterV, .counts = counts, .root = root); }
gorunResult_t gorunReduceScatterV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnReduceScatterV, .counts = counts, .op = (int)op); }
gorunResult_t gorunAllToAllV(const void *send, void *recv, const size_t *sendCounts, const size_t *recvCounts, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call) { return OPERATE(fnAllToAllV, .counts = recvCounts, .sendCounts = sendCounts); }
gorunResult_t gorunBarrier(gorunComm_t comm, const gorunCall_t *call) { return ON_COMM(fnBarrier, .call = call); }
gorunResult_t gorunBatch(const gorunTransfer_t *transfers, size_t count, gorunComm_t comm, const gorunCall_t *call) { return ON_COMM(fnBatch, .in = transfers, .count = count, .call = call); }

gorunResult_t gorunBroadcast(void *buffer, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call) {
	return ON_COMM(fnBroadcast, .recv = (uintptr_t)buffer, .count = count, .datatype = (int)type, .root = root, .call = call);
}

gorunResult_t gorunSend(const void *send, size_t count, gorunDataType_t type, int peer, gorunComm_t comm, const gorunCall_t *call) {
	return gorunBatch(&(gorunTransfer_t){(void *)send, count, type, peer, 1}, 1, comm, call);
}

gorunResult_t gorunRecv(void *recv, size_t count, gorunDataType_t type, int peer, gorunComm_t comm, const gorunCall_t *call) {
	return gorunBatch(&(gorunTransfer_t){recv, count, type, peer, 0}, 1, comm, call);
}

gorunResult_t gorunProbe(int peer, gorunComm_t comm, int *found) { return ON_COMM(fnProbe, .root = peer, .out = found); }

gorunResult_t gorunCopy(const void *send, void *recv, size_t bytes, gorunComm_t comm, const gorunCall_t *call) {
	const gorunDataType_t type = gorunUint8;
	return OPERATE(fnCopy, .count = bytes);
}
