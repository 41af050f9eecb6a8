/* Gives each of two worlds device memory. Their plugins are separate processes, which hand out the same addresses. */
#include <gorun.h>
#include <stdio.h>
#include <stdlib.h>

static void need(gorunResult_t result) {
	if (result != gorunSuccess) {
		fprintf(stderr, "%s\n", gorunGetLastError());
		exit(1);
	}
}

int main(void) {
	gorunComm_t worlds[2];
	void *memory[2];
	for (int i = 0; i < 2; i++) {
		int value = 10 + i;
		need(gorunInit(&worlds[i], NULL));
		need(gorunAlloc(worlds[i], sizeof value, &memory[i]));
		need(gorunCopy(&value, memory[i], sizeof value, worlds[i], NULL));
	}
	for (int i = 0; i < 2; i++) {
		int value = 0;
		need(gorunCopy(memory[i], &value, sizeof value, worlds[i], NULL));
		printf("%d\n", value);
		need(gorunFree(memory[i]));
		need(gorunCommClose(worlds[i]));
	}
	return 0;
}
