/* Prints the microseconds that a blocking 8-byte allreduce takes from C. */
#include <gorun.h>
#include <stdio.h>
#include <time.h>

#define CALLS 300000

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec * 1e6 + (double)t.tv_nsec / 1e3;
}

int main(void) {
	gorunComm_t world;
	int rank, size;
	float ones[2] = {1, 1}, sums[2];
	int failed = gorunInit(&world, NULL) || gorunCommRank(world, &rank) || gorunCommSize(world, &size) || gorunBarrier(world, NULL);
	double began = now();
	for (int i = 0; i < CALLS && !failed; i++)
		failed = gorunAllReduce(ones, sums, 2, gorunFloat32, gorunSum, world, NULL) || sums[1] != (float)size;
	if (failed) {
		fprintf(stderr, "failed or wrong: %s\n", gorunGetLastError());
		return 1;
	}
	if (rank == 0)
		printf("%f\n", (now() - began) / CALLS);
	return gorunCommClose(world);
}
