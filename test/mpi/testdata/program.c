// An MPI program for the tests. Its first argument picks what it does.
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

static void expect(const char *what, long got, long want) {
	if (got != want) {
		fprintf(stderr, "rank %d: %s gave %ld, want %ld\n", rank, what, got, want);
		exit(99);
	}
}

static void check_collectives(void) {
	enum { COUNT = 100000 };
	static int large[COUNT];
	for (int i = 0; i < COUNT; i++) large[i] = i + rank;
	MPI_Allreduce(MPI_IN_PLACE, large, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < COUNT; i++) expect("allreduce", large[i], i * size + size * (size - 1) / 2);

	int value = rank;
	MPI_Bcast(&value, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
	expect("bcast", value, size - 1);

	int out[size], in[size];
	for (int peer = 0; peer < size; peer++) out[peer] = rank * size + peer;
	MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
	for (int peer = 0; peer < size; peer++) expect("alltoall", in[peer], peer * size + rank);

	MPI_Comm half;
	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
	MPI_Allgather(&rank, 1, MPI_INT, in, 1, MPI_INT, half);
	for (int i = 0; 2 * i + rank % 2 < size; i++) expect("allgather", in[i], 2 * i + rank % 2);
	MPI_Comm_free(&half);
}

// describe has rank 0 print the world's size, then each rank's program number and how many ranks share its node.
static void describe(void) {
	MPI_Comm node;
	int mine[2], all[size][2], *app, found;
	MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
	mine[0] = found ? *app : -1;
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &mine[1]);
	MPI_Comm_free(&node);
	MPI_Gather(mine, 2, MPI_INT, all, 2, MPI_INT, 0, MPI_COMM_WORLD);
	if (rank == 0) {
		printf("world of %d:", size);
		for (int i = 0; i < size; i++) printf(" %d/%d", all[i][0], all[i][1]);
		printf("\n");
	}
}

#ifdef OPEN_MPI
static int sharing(int part) {
	MPI_Comm near;
	int count;
	MPI_Comm_split_type(MPI_COMM_WORLD, part, 0, MPI_INFO_NULL, &near);
	MPI_Comm_size(near, &count);
	MPI_Comm_free(&near);
	return count;
}

// describe_place prints what the PMIx server has told Open MPI.
static void describe_place(const char *topic) {
	if (!strcmp(topic, "near")) {
		int socket = sharing(OMPI_COMM_TYPE_SOCKET), numa = sharing(OMPI_COMM_TYPE_NUMA);
		printf("socket %d, numa %d, thread %d\n", socket, numa, sharing(OMPI_COMM_TYPE_HWTHREAD));
	}
	if (!strcmp(topic, "info")) {
		const char *keys[] = {"ompi_num_apps", "ompi_first_rank", "ompi_np"};
		char values[3][64] = {""};
		for (int i = 0, found; i < 3; i++) MPI_Info_get(MPI_INFO_ENV, keys[i], 63, values[i], &found);
		printf("programs %s, first ranks %s, sizes %s\n", values[0], values[1], values[2]);
	}
}
#endif

int main(int argc, char **argv) {
	cpu_set_t before, after;
	sched_getaffinity(0, sizeof before, &before);
	MPI_Init(&argc, &argv);
	sched_getaffinity(0, sizeof after, &after);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	expect("the CPU count after MPI_Init", CPU_COUNT(&after), CPU_COUNT(&before));
	check_collectives();

	const char *fault = argc > 1 && rank == size - 1 ? argv[1] : "";
	if (!strcmp(fault, "abort")) MPI_Abort(MPI_COMM_WORLD, atoi(argv[2]));
	if (!strcmp(fault, "orphan")) _exit(fork() ? 5 : sleep(60));
	if (!strcmp(fault, "exit")) exit(atoi(argv[2]));
	if (!strcmp(fault, "kill") && system("cat /proc/$PPID/maps >maps") == 0) raise(SIGKILL);
#ifdef OPEN_MPI
	if (argc > 1) describe_place(argv[1]);
#endif
	describe();
	MPI_Finalize();
	return 0;
}
