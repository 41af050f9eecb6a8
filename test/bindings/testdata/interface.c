/* Checks what the Python tests do not reach: streams, device memory, and a C caller's mistakes. */
#include <gorun.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "line %d: %s is false; last error: %s\n", __LINE__, #condition, gorunGetLastError()); \
			exit(1); \
		} \
	} while (0)
#define OK(call) EXPECT((call) == gorunSuccess)
#define FAILS(call, result, text) EXPECT((call) == (result) && strstr(gorunGetLastError(), text))

static gorunComm_t world;
static int rank, size;
static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

static void streams_on_allocated_memory(void) {
	int32_t mine = rank + 1, sums[8] = {0}, *memory;
	gorunWork_t summed, copied;
	const gorunCall_t first = {.on = gorunNumberedStream, .stream = 1, .work = &summed};
	const gorunCall_t second = {.on = gorunNumberedStream, .stream = 2};
	OK(gorunAlloc(world, (size_t)size * sizeof mine, (void **)&memory));
	OK(gorunCopy(&mine, memory + rank, sizeof mine, world, NULL));
	OK(gorunAllReduce(memory + rank, memory + rank, 1, gorunInt32, gorunSum, world, &first));
	OK(gorunStreamAfter(summed, world, &second));
	OK(gorunAllGather(memory + rank, memory, 1, gorunInt32, world, &second));
	OK(gorunStreamSynchronize(world, &second));
	OK(gorunWorkWait(summed, 0));
	OK(gorunCopy(memory, sums, (size_t)size * sizeof mine, world, &(gorunCall_t){.on = gorunPolicyStream, .work = &copied}));
	OK(gorunWorkWait(copied, -1));
	for (int i = 0; i < size; i++)
		EXPECT(sums[i] == size * (size + 1) / 2);
	OK(gorunWorkFree(copied));
	OK(gorunWorkFree(summed));
	FAILS(gorunWorkWait(summed, 0), gorunInvalidArgument, "already closed or freed");
	OK(gorunFree(memory));
	FAILS(gorunFree(memory), gorunInvalidArgument, "already free");
}

static void mistakes(void) {
	float x[2];
	gorunComm_t none;
	FAILS(gorunInit(&none, (const char *[]){"colour=red", NULL}), gorunInvalidArgument, "use backend=NAME");
	FAILS(gorunBarrier(NULL, NULL), gorunInvalidArgument, "communicator is NULL");
	FAILS(gorunCommRank(world, NULL), gorunInvalidArgument, "NULL");
	FAILS(gorunAllReduce(NULL, x, 1, gorunFloat32, gorunSum, world, NULL), gorunInvalidArgument, "1 elements at 0x0");
	FAILS(gorunAllGather(x, x, (size_t)-1, gorunFloat32, world, NULL), gorunInvalidArgument, "there cannot be");
	FAILS(gorunAllReduce(x, x, 1, (gorunDataType_t)265, gorunSum, world, NULL), gorunInvalidArgument, "unknown data type");
	FAILS(gorunAllReduce(x, x, 1, gorunFloat32, (gorunRedOp_t)257, world, NULL), gorunInvalidArgument, "unknown reduction");
	FAILS(gorunBroadcast((char *)x + 1, 1, gorunFloat32, 0, world, NULL), gorunInvalidArgument, "multiples of 4");
	FAILS(gorunAllGatherV(x, x, NULL, gorunFloat32, world, NULL), gorunInvalidArgument, "counts are NULL");
	FAILS(gorunSend(x, 1, gorunFloat32, size, world, NULL), gorunInvalidArgument, "not one of the");
	FAILS(gorunBarrier(world, &(gorunCall_t){.flags = 64}), gorunInvalidArgument, "unknown flags");
	FAILS(gorunAllocHost(world, (size_t)-1, (void **)&none), gorunInvalidArgument, "a buffer holds");
	EXPECT(gorunGetLastCulprit() == -1);
}

static void an_abort_names_its_rank(void) {
	gorunComm_t twin;
	gorunWork_t never;
	char byte;
	OK(gorunCommSplit(world, 0, rank, &twin));
	OK(gorunRecv(&byte, 1, gorunUint8, (rank + 1) % size, twin, &(gorunCall_t){.on = gorunNumberedStream, .stream = 3, .work = &never}));
	EXPECT(gorunWorkWait(never, 5) == gorunInProgress);
	OK(gorunBarrier(world, NULL));
	if (rank == 1)
		OK(gorunCommAbort(twin, "enough"));
	FAILS(gorunWorkWait(never, -1), gorunAborted, "enough");
	EXPECT(gorunGetLastCulprit() == 1);
	OK(gorunCommClose(twin));
	FAILS(gorunCommClose(twin), gorunInvalidArgument, "already closed");
}

static void a_probe_finds_a_send(void) {
	const int before = (rank + size - 1) % size;
	gorunWork_t sent;
	int found = 1, got = -1;
	OK(gorunProbe(before, world, &found));
	EXPECT(!found);
	OK(gorunBarrier(world, NULL));
	OK(gorunSend(&rank, 1, gorunInt32, (rank + 1) % size, world, &(gorunCall_t){.on = gorunNumberedStream, .stream = 3, .work = &sent}));
	while (!found)
		OK(gorunProbe(before, world, &found));
	OK(gorunRecv(&got, 1, gorunInt32, before, world, NULL));
	OK(gorunWorkWait(sent, -1));
	EXPECT(got == before);
}

int main(void) {
	char backend[32], placement[32];
	signal(SIGTERM, note_signal);
	EXPECT(gorunGetVersion() >= GORUN_API_VERSION);
	/* The library must see the environment as it is now, not as it was when loaded. */
	setenv("GORUN_STREAM_POLICY", "multi", 1);
	OK(gorunInit(&world, NULL));
	OK(gorunCommRank(world, &rank));
	OK(gorunCommSize(world, &size));
	OK(gorunCommGet(world, "stream-policy", backend, sizeof backend));
	EXPECT(!strcmp(backend, "multi") && size > 1 && size <= 8);
	OK(gorunCommGet(world, "backend", backend, sizeof backend));
	OK(gorunCommGet(world, "placement", placement, sizeof placement));

	streams_on_allocated_memory();
	mistakes();
	a_probe_finds_a_send();
	an_abort_names_its_rank();
	raise(SIGTERM);
	EXPECT(signalled == SIGTERM);
	OK(gorunCommClose(world));
	printf("ok: %s in %s placement\n", backend, placement);
	return 0;
}
