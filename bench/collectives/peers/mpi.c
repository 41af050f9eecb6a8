/* Times an MPI library's collectives. ../worker/main.go gives the input and the output. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BATCHES = 5, LINE = 64 };
static const double batch_seconds = 0.001, long_seconds = 0.004, warm_seconds = 0.015;

enum operation { ALLREDUCE, ALLGATHER, REDUCESCATTER, BROADCAST, SENDRECV, OPERATIONS };
static const char *const names[] = {"allreduce:", "allgather:", "reducescatter:", "broadcast:", "sendrecv:"};

struct trial {
	enum operation operation;
	int count;
	float *dst, *src;
};

static int rank, size;

static void fail(const char *name, const char *why)
{
	fprintf(stderr, "%s: %s on rank %d\n", name, why, rank);
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static float value(int of_rank, size_t i) { return (float)(i % 1021 + of_rank); }

static float total(size_t i) { return size * value(0, i) + size * (size - 1) / 2; }

static float want(const struct trial *t, size_t i)
{
	switch (t->operation) {
	case ALLREDUCE: return total(i);
	case ALLGATHER: return value(i / t->count, i % t->count);
	case REDUCESCATTER: return total((size_t)rank * t->count + i);
	case BROADCAST: return value(0, i);
	default: return value(rank ^ 1, i);
	}
}

static int call(const struct trial *t, int i)
{
	MPI_Comm world = MPI_COMM_WORLD;
	switch (t->operation) {
	case ALLREDUCE: return MPI_Allreduce(t->src, t->dst, t->count, MPI_FLOAT, MPI_SUM, world);
	case ALLGATHER: return MPI_Allgather(t->src, t->count, MPI_FLOAT, t->dst, t->count, MPI_FLOAT, world);
	case REDUCESCATTER: return MPI_Reduce_scatter_block(t->src, t->dst, t->count, MPI_FLOAT, MPI_SUM, world);
	case BROADCAST: return MPI_Bcast(t->dst, t->count, MPI_FLOAT, i % size, world);
	default:
		if (i % 2 == rank % 2)
			return MPI_Send(t->src, t->count, MPI_FLOAT, rank ^ 1, 0, world);
		return MPI_Recv(t->dst, t->count, MPI_FLOAT, rank ^ 1, 0, world, MPI_STATUS_IGNORE);
	}
}

/* Returns the seconds that so many calls in a row take on the slowest rank. MPI aborts on any error. */
static double loop(const struct trial *t, int calls)
{
	MPI_Barrier(MPI_COMM_WORLD);
	double start = MPI_Wtime();
	for (int i = 0; i < calls; i++)
		call(t, i);
	double seconds = MPI_Wtime() - start;
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return seconds;
}

static int ascending(const void *a, const void *b)
{
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

static float *allocate(const char *name, size_t count)
{
	void *memory;
	if (posix_memalign(&memory, 4096, count * sizeof(float)) != 0)
		fail(name, "out of memory");
	return memset(memory, 0, count * sizeof(float));
}

static double measure(const char *name)
{
	struct trial t = {0};
	while (t.operation < OPERATIONS && strncmp(name, names[t.operation], strlen(names[t.operation])) != 0)
		t.operation++;
	if (t.operation == OPERATIONS || (t.count = atol(strchr(name, ':') + 1) / 4) < 1)
		fail(name, "no such case");
	size_t dst_count = (size_t)t.count * (t.operation == ALLGATHER ? size : 1);
	size_t src_count = (size_t)t.count * (t.operation == REDUCESCATTER ? size : 1);
	t.dst = allocate(name, dst_count);
	t.src = allocate(name, src_count);
	for (size_t i = 0; i < src_count; i++)
		t.src[i] = value(rank, i);

	int calls = (512 << 10) / 4 / t.count;
	calls = 2 * (calls < 1 ? 1 : calls > 128 ? 128 : calls);
	double seconds = 0;
	for (double warm = 0; warm < warm_seconds; warm += seconds)
		if ((seconds = loop(&t, calls)) < batch_seconds)
			calls *= 2;
	int batches = calls == 2 && seconds >= long_seconds ? 1 : BATCHES;
	memset(t.dst, 0, dst_count * sizeof(float));
	if (t.operation == BROADCAST)
		memcpy(t.dst, t.src, dst_count * sizeof(float));
	double times[BATCHES];
	for (int i = 0; i < batches; i++)
		times[i] = loop(&t, calls);
	for (size_t i = 0; i < dst_count; i++)
		if (t.dst[i] != want(&t, i))
			fail(name, "wrong result");
	free(t.dst);
	free(t.src);
	qsort(times, batches, sizeof(double), ascending);
	return times[batches / 2] / calls;
}

/* Gives every rank the next line of input, or an empty one at its end. MPI_Wait would spin while other programs are timed. */
static void next_case(char *line)
{
	memset(line, 0, LINE);
	if (rank == 0 && fgets(line, LINE, stdin))
		line[strcspn(line, "\n")] = 0;
	for (int peer = 1; rank == 0 && peer < size; peer++)
		MPI_Send(line, LINE, MPI_CHAR, peer, 1, MPI_COMM_WORLD);
	if (rank == 0)
		return;
	MPI_Request request;
	MPI_Irecv(line, LINE, MPI_CHAR, 0, 1, MPI_COMM_WORLD, &request);
	for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
		usleep(10000);
}

int main(int argc, char **argv)
{
	char line[LINE];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (next_case(line); line[0]; next_case(line)) {
		double seconds = measure(line);
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0) {
			printf("result %.4f\n", seconds * 1e6);
			fflush(stdout);
		}
	}
	return MPI_Finalize();
}
