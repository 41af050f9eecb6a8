/* Sums the ranks, and passes a megabyte around a ring. Prints what it saw. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 18 };
static int sent[COUNT], received[COUNT];

int main(int argc, char **argv) {
	int rank, size, local_size, sum;
	MPI_Comm node;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1 && rank == size - 1)
		MPI_Abort(MPI_COMM_WORLD, 17);
	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
	MPI_Comm_size(node, &local_size);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	sent[COUNT - 1] = rank;
	MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT, (rank + size - 1) % size, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	printf("%d/%d local %d sum %d from %d\n", rank, size, local_size, sum, received[COUNT - 1]);
	MPI_Finalize();
	return 0;
}
