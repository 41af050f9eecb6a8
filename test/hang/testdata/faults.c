// faults FAULT: three ranks hang because of rank 1, in the line that bears the fault's name.
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *fault;
static int is(const char *name) { return strcmp(fault, name) == 0; }

static void misbehave(int *x, MPI_Comm other) {
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	int ends[2];
	if (pipe(ends) != 0) exit(1);
	if (is("sleep") || is("subgroup")) sleep(1000); // sleep subgroup
	if (is("spin")) for (;;); // spin
	while (is("lock")) pthread_mutex_lock(&mutex); // lock
	if (is("read") && read(ends[0], x, 1)) exit(1); // read
	if (is("stop")) raise(SIGSTOP); // stop
	if (is("worker") && fork() == 0) sleep(1000); // child
	if (is("worker") && read(ends[0], x, 1)) exit(1); // worker
	if (is("order")) MPI_Barrier(other); // order
}

int main(int argc, char **argv) {
	static int x[1 << 20];
	int rank;
	MPI_Comm pair, other;
	fault = argv[1];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_split(MPI_COMM_WORLD, rank < 2, rank, &pair);
	MPI_Comm_dup(MPI_COMM_WORLD, &other);
	printf("ready %s %d\n", getenv("GORUN_JOB_ID"), getpid());
	fflush(stdout);

	if (rank == 1) misbehave(x, other);
	if (is("cycle")) {
		MPI_Send(x, 1 << 20, MPI_INT, (rank + 1) % 3, 0, MPI_COMM_WORLD); // cycle
		MPI_Recv(x, 1 << 20, MPI_INT, (rank + 2) % 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	if (is("subgroup")) MPI_Barrier(pair);
	if (!is("skip") || rank != 1) MPI_Allreduce(MPI_IN_PLACE, x, 8, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	MPI_Barrier(other); // skip
	return MPI_Finalize();
}
