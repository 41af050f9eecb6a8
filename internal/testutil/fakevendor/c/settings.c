// The variables that configure the doubles, and their log.
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

long sim_setting(const char *variable, long unset) {
	const char *text = getenv(variable);
	return text && *text ? atol(text) : unset;
}

// Lists the devices as the runtime numbers them.
// CUDA puts GORUN_DOUBLE_FASTEST first, unless it is told to follow the bus.
static int installed(int devices[SIM_MAX_DEVICES]) {
	const char *order = getenv("CUDA_DEVICE_ORDER");
	int count = 0, first = order && !strcmp(order, "PCI_BUS_ID") ? 0 : sim_setting("GORUN_DOUBLE_FASTEST", 0);
	for (int total = sim_setting("GORUN_DOUBLE_DEVICES", 1); count < total && count < SIM_MAX_DEVICES; count++)
		devices[count] = count == 0 ? first : count <= first ? count - 1 : count;
	return count;
}

// Applies the first visibility variable that is set. "GPU-aN..." and "MIG-aN..." are device N.
static int listed(int devices[SIM_MAX_DEVICES]) {
	const char *list = NULL;
	for (int i = 0; !list && sim_visibility_variables[i]; i++)
		list = getenv(sim_visibility_variables[i]);
	if (!list)
		return installed(devices);
	int all[SIM_MAX_DEVICES], count = 0;
	unsigned n, total = installed(all);
	for (; list && count < SIM_MAX_DEVICES; list = strchr(list, ','), list += list != NULL) {
		bool index = sscanf(list, "%u", &n) == 1;
		if ((!index && sscanf(list, "%*3[A-Z]-a%1x", &n) != 1) || n >= total)
			break;
		devices[count++] = index ? all[n] : (int)n;
	}
	return count;
}

// HIP then leaves out a GPU that it has no code for, GORUN_DOUBLE_UNSUPPORTED.
static int visible(int devices[SIM_MAX_DEVICES]) {
	int count = 0, most = sim_instances() ?: SIM_MAX_DEVICES;
	for (int i = 0, total = listed(devices); i < total && count < most; i++)
		if (devices[i] != sim_setting("GORUN_DOUBLE_UNSUPPORTED", -1))
			devices[count++] = devices[i];
	return count;
}

int sim_instances(void) { return sim_setting("GORUN_DOUBLE_MIG", 0); }

int sim_visible_count(void) {
	int devices[SIM_MAX_DEVICES];
	return visible(devices);
}

int sim_node_device(int ordinal) {
	int devices[SIM_MAX_DEVICES];
	return ordinal >= 0 && ordinal < visible(devices) ? devices[ordinal] : -1;
}

bool sim_reaches(int device, int peer) {
	return device == peer || (!sim_instances() && sim_setting("GORUN_DOUBLE_PEER_ACCESS", 1));
}

void sim_log(const char *call, size_t bytes) { sim_log_stream(call, sim_current_device(), 0, 0, bytes); }

void sim_log_stream(const char *call, int device, uint64_t stream, int priority, size_t bytes) {
	const char *path = getenv("GORUN_DOUBLE_LOG");
	int fd = path && *path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
	if (fd < 0)
		return;
	dprintf(fd, "%d %d %s %llu %d %zu\n", getpid(), device, call, (unsigned long long)stream, priority, bytes);
	close(fd);
}

static void report(const char *format, va_list arguments) {
	char text[256];
	vsnprintf(text, sizeof text, format, arguments);
	dprintf(STDERR_FILENO, "test double: %s\n", text);
	sim_log("refused", 0);
}

int sim_refuse(int code, const char *format, ...) {
	va_list arguments;
	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	return code;
}

void sim_fault(const char *format, ...) {
	va_list arguments;
	va_start(arguments, format);
	report(format, arguments);
	va_end(arguments);
	_exit(70);
}

void *sim_new(size_t size) {
	void *memory = calloc(1, size ? size : 1);
	if (!memory)
		sim_fault("out of host memory");
	return memory;
}
