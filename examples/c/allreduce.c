/* Sums a vector over all ranks, on their devices if they have any, and checks the result.
 *
 *     cc allreduce.c $(pkg-config --cflags --libs gorun) -o allreduce-c
 *     gorun -np 4 ./allreduce-c
 */
#include <gorun.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH 100000

static void check(gorunResult_t result) {
	if (result != gorunSuccess) {
		fprintf(stderr, "%s: %s\n", gorunGetErrorString(result), gorunGetLastError());
		exit(1);
	}
}

int main(void) {
	static float values[LENGTH];
	gorunComm_t world;
	int rank, size;
	void *vector;

	check(gorunInit(&world, NULL));
	check(gorunCommRank(world, &rank));
	check(gorunCommSize(world, &size));
	for (int i = 0; i < LENGTH; i++)
		values[i] = (float)(rank + i % 100);

	check(gorunAlloc(world, sizeof values, &vector));
	check(gorunCopy(values, vector, sizeof values, world, NULL));
	check(gorunAllReduce(vector, vector, LENGTH, gorunFloat32, gorunSum, world, NULL));
	check(gorunCopy(vector, values, sizeof values, world, NULL));

	for (int i = 0; i < LENGTH; i++) {
		float want = (float)(size * (size - 1) / 2 + size * (i % 100));
		if (values[i] != want) {
			fprintf(stderr, "rank %d: element %d is %g, and should be %g\n", rank, i, values[i], want);
			return 1;
		}
	}
	printf("rank %d of %d: the sum of %d elements is right\n", rank, size, LENGTH);
	check(gorunFree(vector));
	check(gorunCommClose(world));
	return 0;
}
