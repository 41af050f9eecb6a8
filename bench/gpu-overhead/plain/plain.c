// The baseline of gpu-overhead: a one-rank ncclAllReduce from plain C. Prints the
// median nanoseconds to enqueue one, and from enqueueing to done: first for the
// bare call, then with the driver calls that gorun's guarantees need around it.
//
// usage: gpu-overhead-plain LIBCUDA LIBNCCL BATCH SAMPLES
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "../../../internal/device/cudahip/api.h"
#include "../../../plugins/ncclkit/api.h"

#define POINTER(result, field, symbol, parameters, arguments) static result(*symbol) parameters;
CUDA_FUNCTIONS(POINTER)
NCCL_FUNCTIONS(POINTER)

#define CHECK(call) \
	if ((call) != 0) \
	return fprintf(stderr, "gpu-overhead-plain: %s failed\n", #call), 1

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

static int ascending(const void *a, const void *b) { return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b); }

static double median(double *values, int count) {
	qsort(values, count, sizeof *values, ascending);
	return values[count / 2];
}

int main(int argc, char **argv) {
	CHECK(argc != 5);
	int batch = atoi(argv[3]), samples = atoi(argv[4]);
	CHECK(batch < 1 || samples < 1 || samples > 100000);
	void *library = dlopen(argv[1], RTLD_NOW);
#define LOAD(result, field, symbol, parameters, arguments) CHECK(!library || !(symbol = dlsym(library, #symbol)));
	CUDA_FUNCTIONS(LOAD)
	library = dlopen(argv[2], RTLD_NOW);
	NCCL_FUNCTIONS(LOAD)
	int (*init_rank)(nccl_handle *, int, nccl_id, int) = dlsym(library, "ncclCommInitRank");

	enum { COUNT = 256, EVENTS = 65, TURNS = 4 };
	gpu_handle context, stream, src, dst, comm, events[EVENTS], turns[TURNS];
	nccl_id id;
	CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
	CHECK(cuStreamCreateWithPriority(&stream, GPU_STREAM_NON_BLOCKING, 0));
	CHECK(cuMemAlloc_v2(&src, COUNT * sizeof(float)) || cuMemAlloc_v2(&dst, COUNT * sizeof(float)));
	CHECK(!init_rank || ncclGetUniqueId(&id) || init_rank(&comm, 1, id, 0));
	for (int i = 0; i < EVENTS; i++)
		CHECK(cuEventCreate(&events[i], GPU_EVENT_NO_TIMING));
	for (int i = 0; i < TURNS; i++)
		CHECK(cuStreamCreateWithPriority(&turns[i], GPU_STREAM_NON_BLOCKING, 0));

	const struct {
		const char *name;
		gpu_handle stream;
		int record, join, rotate;
	} cases[] = {
	    {"bare", stream, 0, 0, 0},
	    {"with an event", stream, 1, 0, 0},
	    {"event, default stream", 0, 1, 0, 0},
	    {"event, after default stream", stream, 1, 1, 0},
	    {"the same, streams in turn", stream, 1, 1, 1},
	};
#define EVENT(j) events[(j) % (EVENTS - 1)]
#define ENQUEUE(j) \
	((rotate && cuStreamWaitEvent(stream = turns[j % TURNS], EVENT(j + EVENTS - 2), 0)) || \
	 (join && (cuEventRecord(events[EVENTS - 1], 0) || cuStreamWaitEvent(stream, events[EVENTS - 1], 0))) || \
	 ncclAllReduce(src, dst, COUNT, k_ncclFloat32, k_ncclSum, comm, stream) || (record && cuEventRecord(EVENT(j), stream)))
	double enqueue[samples], done[samples];
	for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
		int record = cases[c].record, join = cases[c].join, rotate = cases[c].rotate;
		stream = cases[c].stream;
		for (int i = 0; i < samples; i++) {
			double start = now();
			for (int j = 0; j < batch; j++)
				CHECK(ENQUEUE(j));
			enqueue[i] = (now() - start) / batch;
			CHECK(cuStreamSynchronize(stream));
			start = now();
			for (int j = 0; j < batch; j++) {
				CHECK(ENQUEUE(j));
				int state;
				while ((state = record ? cuEventQuery(EVENT(j)) : cuStreamSynchronize(stream)) == GPU_NOT_READY)
					continue;
				CHECK(state);
			}
			done[i] = (now() - start) / batch;
		}
		printf("%.0f %.0f %s\n", median(enqueue, samples), median(done, samples), cases[c].name);
	}
	return ncclCommDestroy(comm);
}
