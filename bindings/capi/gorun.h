/* gorun's collectives for C and C++. Link with -lgorun (pkg-config gorun).
 *
 * Every function may be called from any thread. Members issue a communicator's
 * collectives in one order. Counts are in elements. A process that forks must
 * not use the library in the child: calls there return gorunRefused.
 */
#ifndef GORUN_H
#define GORUN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The version of this interface. It only grows, and a newer library serves every older header. */
#define GORUN_API_VERSION 2

typedef struct gorunComm *gorunComm_t;
typedef struct gorunWork *gorunWork_t;

typedef enum {
	gorunSuccess = 0,
	gorunInvalidArgument = 1, /* nothing was started */
	gorunRefused = 2,         /* this backend or placement cannot do it; nothing was started */
	gorunAborted = 3,         /* the communicator has failed, on every member */
	gorunClosed = 4,          /* the communicator was closed */
	gorunInProgress = 5,      /* gorunWorkWait's time ran out */
	gorunSystemError = 6,     /* no agent, no library, no memory */
	gorunInternalError = 7    /* a bug in gorun or in a linked backend */
} gorunResult_t;

typedef enum {
	gorunInt8 = 1,
	gorunUint8 = 2,
	gorunInt32 = 3,
	gorunUint32 = 4,
	gorunInt64 = 5,
	gorunUint64 = 6,
	gorunFloat16 = 7,
	gorunBfloat16 = 8,
	gorunFloat32 = 9,
	gorunFloat64 = 10
} gorunDataType_t;

typedef enum { gorunSum = 1, gorunProd = 2, gorunMin = 3, gorunMax = 4, gorunAvg = 5 } gorunRedOp_t;

/* The library's GORUN_API_VERSION. */
int gorunGetVersion(void);
/* A fixed text for a result. */
const char *gorunGetErrorString(gorunResult_t result);
/* Cause and remedy of this thread's latest failure, valid until its next one. */
const char *gorunGetLastError(void);
/* The world rank to blame for this thread's latest failure, or -1. */
int gorunGetLastCulprit(void);

/* Communicators */

/* Joins the job's next world; outside a launcher it has one rank. options is
 * NULL, or a NULL-ended list of "backend=NAME", "placement=plugin|rank",
 * "stream-policy=NAME", "device=N" and "backend-opt=KEY=VALUE". If it has any
 * "env=NAME=VALUE", the GORUN_* variables are read from those alone. */
gorunResult_t gorunInit(gorunComm_t *world, const char *const *options);

#define GORUN_NO_COLOR (-1)
/* Every rank calls it. Those of one color get a communicator, ordered by key; GORUN_NO_COLOR gets NULL. */
gorunResult_t gorunCommSplit(gorunComm_t comm, int color, int key, gorunComm_t *part);
/* Only the listed ranks call it, all with the same list. */
gorunResult_t gorunCommSubgroup(gorunComm_t comm, const int *ranks, size_t count, gorunComm_t *part);
/* Never waits for peers. Closing the world closes its parts, fails unfinished work and frees device memory. */
gorunResult_t gorunCommClose(gorunComm_t comm);
/* Fails the communicator on every member, which also ends the calls that are waiting on it. */
gorunResult_t gorunCommAbort(gorunComm_t comm, const char *reason);

gorunResult_t gorunCommRank(gorunComm_t comm, int *rank);
gorunResult_t gorunCommSize(gorunComm_t comm, int *size);
/* Writes "backend", "placement", "stream-policy", "device" (-1 for none), "local-rank" or "node-rank" as text.
 * Since version 2 there is also "host-backend", the backend to which host memory goes. */
gorunResult_t gorunCommGet(gorunComm_t comm, const char *key, char *value, size_t capacity);

/* Memory */

/* On this rank's device, or in the shared heap if the backend has none. In
 * plugin placement a device pointer is good for this library's calls alone. */
gorunResult_t gorunAlloc(gorunComm_t comm, size_t bytes, void **pointer);
/* Zeroed host memory in the shared heap, which collectives use without staging. It outlives the world. */
gorunResult_t gorunAllocHost(gorunComm_t comm, size_t bytes, void **pointer);
/* No unfinished operation may use the memory. NULL is ignored. */
gorunResult_t gorunFree(void *pointer);

/* How an operation runs */

typedef enum {
	gorunBlocking = 0,       /* return when it is done */
	gorunPolicyStream = 1,   /* return at once; the stream policy places it */
	gorunNumberedStream = 2, /* return at once; stream is 0 to 1023 */
	gorunDeviceStream = 3    /* enqueue on the program's own cudaStream_t, hipStream_t or aclrtStream */
} gorunStreamKind_t;

/* These say that a buffer is device memory which the program allocated itself.
 * Memory from gorunAlloc is recognised; all else is taken as the host's. */
#define GORUN_SEND_ON_DEVICE 1u
#define GORUN_RECV_ON_DEVICE 2u
#define GORUN_ON_DEVICE (GORUN_SEND_ON_DEVICE | GORUN_RECV_ON_DEVICE)

/* Each operation's last argument. NULL, like all zeros, is a blocking call. */
typedef struct {
	unsigned flags;
	gorunStreamKind_t on;
	uintptr_t stream;
	/* If not NULL, and the call is not blocking, this gets a work to wait for and free. */
	gorunWork_t *work;
} gorunCall_t;

/* Waits for at most that long: 0 polls, and a negative time has no limit. */
gorunResult_t gorunWorkWait(gorunWork_t work, int milliseconds);
/* Frees the handle. The operation runs on. */
gorunResult_t gorunWorkFree(gorunWork_t work);
/* Makes the call's stream, not the host, wait for work. */
gorunResult_t gorunStreamAfter(gorunWork_t work, gorunComm_t comm, const gorunCall_t *call);
/* Waits for the call's stream, and returns its first failure since the last time. */
gorunResult_t gorunStreamSynchronize(gorunComm_t comm, const gorunCall_t *call);

/* Operations
 *
 * count is one rank's share. In place, the smaller buffer is this rank's share
 * of the larger. A buffer that only the root uses may be NULL elsewhere. */

gorunResult_t gorunAllReduce(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunReduce(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunBroadcast(void *buffer, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunAllGather(const void *send, void *recv, size_t count, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunGather(const void *send, void *recv, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunScatter(const void *send, void *recv, size_t count, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunReduceScatter(const void *send, void *recv, size_t count, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunAllToAll(const void *send, void *recv, size_t count, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunBarrier(gorunComm_t comm, const gorunCall_t *call);

/* counts has an entry for each rank, the same on all. Shares lie end to end. */
gorunResult_t gorunAllGatherV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunGatherV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunScatterV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, int root, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunReduceScatterV(const void *send, void *recv, const size_t *counts, gorunDataType_t type, gorunRedOp_t op, gorunComm_t comm, const gorunCall_t *call);
/* These counts are this rank's own: to and from each rank. */
gorunResult_t gorunAllToAllV(const void *send, void *recv, const size_t *sendCounts, const size_t *recvCounts, gorunDataType_t type, gorunComm_t comm, const gorunCall_t *call);

/* A send may block until it is received, so a cycle of them needs gorunBatch. */
gorunResult_t gorunSend(const void *send, size_t count, gorunDataType_t type, int peer, gorunComm_t comm, const gorunCall_t *call);
gorunResult_t gorunRecv(void *recv, size_t count, gorunDataType_t type, int peer, gorunComm_t comm, const gorunCall_t *call);

/* Sets found to whether peer has started a send from host memory that no receive
 * has been started for. It never waits. Since version 2. */
gorunResult_t gorunProbe(int peer, gorunComm_t comm, int *found);

typedef struct {
	void *buffer;
	size_t count;
	gorunDataType_t type;
	int peer;
	int send; /* 0 to receive */
} gorunTransfer_t;

/* Runs the transfers together, so that none waits for another. */
gorunResult_t gorunBatch(const gorunTransfer_t *transfers, size_t count, gorunComm_t comm, const gorunCall_t *call);

/* Copies in or between host and device memory. It is not collective. */
gorunResult_t gorunCopy(const void *send, void *recv, size_t bytes, gorunComm_t comm, const gorunCall_t *call);

#ifdef __cplusplus
}
#endif

#endif
