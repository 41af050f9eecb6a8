// Calls the profiler plugin in the order that NCCL does. It is a test double: no NCCL and no GPU take part.
//
// usage: caller VERSION STEP...
// The steps are those of main. A communicator's members are the job's ranks in reverse.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "profiler.h"

static const profiler_v4 *v4;
static const profiler_v5 *v5;
static void *context;
static int mask;

static void *start(uint64_t type, event e) {
	void *handle = NULL;
	e.type_v5 = v5 ? type : type | 0xab00; // version 4 has padding there
	if ((mask & type) && (v5 ? v5->start : v4->start)(context, &handle, &e)) exit(1);
	return handle;
}

static void stop(void *handle) {
	if (handle && (v5 ? v5->stop : v4->stop)(handle)) exit(1);
}

static void *allreduce(uint64_t number, bool captured) {
	void *call = start(EVENT_COLLECTIVE_API,
		(event){.collective_api = {.function = "AllReduce", .count = 4, .type = "ncclFloat32", .captured = captured}});
	stop(call);
	void *task = start(EVENT_COLLECTIVE,
		(event){.parent = call, .collective = {number, "AllReduce", .count = 4, .type = "ncclFloat32"}});
	stop(task);
	return task;
}

// transfer stays in the group call, as NCCL does while it connects, if peer is negative.
static void transfer(const char *function, int peer) {
	void *group = start(EVENT_GROUP_API, (event){0});
	void *call = start(EVENT_TRANSFER_API, (event){.parent = group, .transfer_api = {function, 2, "ncclInt64"}});
	stop(call);
	if (peer < 0) return;
	stop(start(EVENT_TRANSFER, (event){.parent = call, .transfer = {function, NULL, "ncclInt64", 2, peer}}));
	stop(group);
}

int main(int argc, char **argv) {
	void *library = dlopen(getenv("NCCL_PROFILER_PLUGIN") ?: "none", RTLD_NOW);
	if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
	v4 = dlsym(library, "ncclProfiler_v4");
	v5 = strcmp(argv[1], "v5") ? NULL : dlsym(library, "ncclProfiler_v5");
	int size = atoi(getenv("GORUN_SIZE")), member = size - 1 - atoi(getenv("GORUN_RANK"));
	const char *name = getenv("COMMUNICATOR_NAME");
	if (v5 ? v5->init(&context, 77, &mask, name, 1, size, member, NULL)
		   : v4->init(&context, &mask, name, 77, 1, size, member, NULL))
		return 1;
	uint64_t number = 0;
	void *task = NULL, *proxy = NULL;
	for (int i = 2; i < argc; i++) {
		const char *step = argv[i];
		if (!strcmp(step, "allreduce")) task = allreduce(number++, false);
		if (!strcmp(step, "many"))
			for (int n = 0; n < 5000; n++) allreduce(number++, false);
		if (!strcmp(step, "replay")) allreduce(number, true);
		if (!strcmp(step, "send")) transfer("Send", size - 1 - atoi(argv[++i]));
		if (!strcmp(step, "recv")) transfer("Recv", size - 1 - atoi(argv[++i]));
		if (!strcmp(step, "connect")) transfer("Send", -1);
		if (!strcmp(step, "network")) {
			proxy = start(EVENT_PROXY, (event){.parent = task});
			v4->change(proxy, PROXY_IN_PROGRESS, NULL);
		}
		if (!strcmp(step, "arrived")) stop(proxy);
		if (!strcmp(step, "kernel")) stop(start(EVENT_KERNEL, (event){.parent = task}));
		if (!strcmp(step, "sleep")) sleep(atoi(argv[++i]));
		if (!strcmp(step, "until"))
			for (i++; access(argv[i], F_OK);) usleep(20000);
	}
	v4->finalize(context);
	dlclose(library);
	stop(proxy);
	return 0;
}
