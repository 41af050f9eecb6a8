// Three ranks wait for rank 1, each in another call.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, value = 0;
	MPI_Request request;
	MPI_Status status;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	printf("ready %d\n", getpid());
	fflush(stdout);
	if (rank == 0) MPI_Barrier(MPI_COMM_WORLD); // MPI_Barrier
	if (rank == 1) pause(); // absent
	if (rank == 2) MPI_Recv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // MPI_Recv
	MPI_Irecv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
	// In MPICH 5 this function is a bare jump, and so has no frame.
	MPI_Waitall(1, &request, &status); // MPI_Waitall
	return MPI_Finalize();
}
