/* Adds up the ranks, counted from 1, in each of 200 steps. Prints the rank, the step and the sum. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, sum;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int step = 1, own = rank + 1; step <= 200; step++) {
		MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		printf("%d %d %d\n", rank, step, sum);
		fflush(stdout);
		usleep(20000);
	}
	MPI_Finalize();
	return 0;
}
