// NCCL's profiler plugin, which publishes a rank's operations to gorun's agent. docs/dev/probes.md has the design.
// Every function reports success: whatever fails here leaves the communicator unobserved.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "profiler.h"

// The layout of a segment, as in segment.go.
typedef struct {
	uint64_t number;
	int64_t issued, seen, count;
	int32_t root, state;
	char name[24], type[16];
} record;
typedef struct {
	uint32_t ring_length, traced, abandoned;
} header;
enum { ISSUED, RUNNING, DONE };
enum { ANY_PEER_SLOT = 1, FIRST_PEER_SLOT = 2, NO_MEMBER = -1 };

enum { MAX_COMMUNICATORS = 4096, MAX_FUNCTIONS = 16 };

typedef struct {
	uint32_t serial, member, ring, slots;
	int agent;
	record *records;
	// parts counts, for each slot, the proxy operations and kernels that are under way.
	int *parts;
	uint64_t collectives;
	// NCCL numbers each function's calls apart. Only version 4 needs that.
	struct {
		const char *name;
		uint64_t next;
	} functions[MAX_FUNCTIONS];
} communicator;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static communicator *communicators[MAX_COMMUNICATORS];
static uint32_t last_serial;

// Contexts and handles are numbers, since NCCL may pass them to another process's proxy thread, or after finalize.
// They hold a communicator's serial, a slot, and a bit that says whether stopping the event ends a part.
enum { PART = 1 << 30 };
static void *handle_of(const communicator *c, uint32_t slot) { return (void *)((uintptr_t)c->serial << 32 | slot); }
static uint32_t slot_of(const void *handle) { return (uintptr_t)handle & (PART - 1); }

static communicator *find(const void *handle) {
	uint32_t serial = (uintptr_t)handle >> 32;
	communicator *c = communicators[serial % MAX_COMMUNICATORS];
	return handle && c && c->serial == serial && slot_of(handle) < c->slots ? c : NULL;
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

// ask_agent connects the socket and returns a segment, or -1.
static int ask_agent(int agent, uint64_t id, int size, int member) {
	const char *name = getenv("GORUN_SOCKET"), *rank = getenv("GORUN_RANK");
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	if (!name || !rank || *name != '@' || strlen(name) > sizeof address.sun_path) return -1;
	memcpy(address.sun_path + 1, name + 1, strlen(name) - 1);
	struct timeval timeout = {.tv_sec = 10};
	struct ucred peer;
	socklen_t peer_size = sizeof peer;
	if (setsockopt(agent, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
		setsockopt(agent, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
		connect(agent, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + strlen(name)) ||
		getsockopt(agent, SOL_SOCKET, SO_PEERCRED, &peer, &peer_size) || peer.uid != geteuid())
		return -1;

	struct { // a frame of package wire
		uint8_t type_length, files;
		uint16_t magic;
		uint32_t id, body_length, payload_length;
		char type[5], body[256];
	} frame = {.type_length = 5, .magic = 0x6772, .id = 1, .type = {'p', 'r', 'o', 'b', 'e'}};
	frame.body_length = snprintf(frame.body, sizeof frame.body,
		"{\"Rank\":%d,\"Library\":\"NCCL\",\"Group\":\"%llx\",\"Member\":%d,\"Size\":%d}", atoi(rank),
		(unsigned long long)id, member, size);
	if (send(agent, &frame, frame.body - (char *)&frame + frame.body_length, MSG_NOSIGNAL) < 0) return -1;

	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec data = {&frame, sizeof frame};
	struct msghdr reply = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
	int file = -1;
	if (recvmsg(agent, &reply, MSG_CMSG_CLOEXEC) > 0 && CMSG_FIRSTHDR(&reply))
		memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&reply)), sizeof file);
	return file;
}

static void release(communicator *c) {
	if (c->records) munmap(c->records, c->slots * sizeof(record));
	shutdown(c->agent, SHUT_RDWR); // a forked child may have the socket too
	close(c->agent);
	free(c->parts);
	free(c);
}

static void forget(communicator *c) {
	communicators[c->serial % MAX_COMMUNICATORS] = NULL;
	release(c);
}

// admit gives the communicator a serial, unless the table is full. Serials start anywhere, so processes differ.
static bool admit(communicator *c) {
	if (!last_serial) last_serial = now() ^ getpid() << 16;
	for (int tries = 0; tries < MAX_COMMUNICATORS; tries++) {
		c->serial = ++last_serial;
		if (communicators[c->serial % MAX_COMMUNICATORS]) continue;
		communicators[c->serial % MAX_COMMUNICATORS] = c;
		return true;
	}
	return false;
}

static void observe(void **context, int *mask, int events, const char *name, uint64_t id, int size, int member) {
	*context = NULL;
	// gorun's nccl backend gives its communicators this name, and publishes their operations itself.
	communicator *c = size < 2 || (name && !strcmp(name, "gorun")) ? NULL : calloc(1, sizeof *c);
	if (!c) return;
	c->agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int file = ask_agent(c->agent, id, size, member);
	struct stat info;
	if (!fstat(file, &info)) {
		void *memory = mmap(NULL, info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
		c->records = memory == MAP_FAILED ? NULL : memory;
		c->member = member;
		c->ring = FIRST_PEER_SLOT + 2 * size;
		c->slots = info.st_size / sizeof(record);
		c->parts = calloc(c->slots, sizeof *c->parts);
		close(file);
	}
	pthread_mutex_lock(&lock);
	if (c->records && c->parts && admit(c)) {
		*context = handle_of(c, 0);
		// Kernel events tell when any operation ends, but slow it down.
		*mask = events | (((header *)c->records)->traced ? EVENT_KERNEL : EVENT_PROXY);
	} else {
		release(c);
	}
	pthread_mutex_unlock(&lock);
}

static void copy_lower(char *to, size_t size, const char *from) {
	size_t i = 0;
	for (; from[i] && i < size - 1; i++) to[i] = from[i] >= 'A' && from[i] <= 'Z' ? from[i] - 'A' + 'a' : from[i];
	to[i] = 0;
}

static void *publish(communicator *c, uint32_t slot, uint64_t number, record r, const char *name, const char *type) {
	record *shared = &c->records[slot];
	r.number = shared->number;
	r.issued = now();
	copy_lower(r.name, sizeof r.name, name);
	copy_lower(r.type, sizeof r.type, strncmp(type, "nccl", 4) ? "uint8" : type + 4); // the one that NCCL cannot name
	*shared = r;
	__atomic_store_n(&shared->number, number, __ATOMIC_RELEASE);
	return handle_of(c, slot);
}

static void *collective(communicator *c, const char *function, size_t count, const char *type, int root) {
	bool rooted = !strcmp(function, "Broadcast") || !strcmp(function, "Reduce");
	uint32_t slot = c->ring + c->collectives++ % (c->slots - c->ring);
	record r = {.count = count, .root = rooted ? root : NO_MEMBER};
	return publish(c, slot, c->collectives, r, function, type);
}

static void *transfer(communicator *c, const event *e) {
	uint32_t peer = e->transfer.peer, slot = FIRST_PEER_SLOT + 2 * peer + !strcmp(e->transfer.function, "Recv");
	if (peer == c->member || slot >= c->ring) return NULL;
	record r = {.count = e->transfer.count};
	return publish(c, slot, c->records[slot].number + 1, r, e->transfer.function, e->transfer.type);
}

static void begin_part(communicator *c, uint32_t slot) {
	c->parts[slot]++;
	c->records[slot].seen = 0;
	c->records[slot].state = RUNNING;
}

static void finish(record *r) {
	r->seen = now();
	__atomic_store_n(&r->state, DONE, __ATOMIC_RELEASE);
}

// start_part handles the events that the proxy thread sends for an operation.
static void *start_part(uint64_t type, void *parent) {
	communicator *c = find(parent);
	if (!c || (type != EVENT_KERNEL && type != EVENT_PROXY)) return NULL;
	if (type == EVENT_KERNEL) begin_part(c, slot_of(parent));
	return handle_of(c, slot_of(parent) | PART);
}

// replayed reports whether the collective has had its number before, as one in a CUDA graph has.
static bool replayed(communicator *c, const event *e) {
	int i = 0;
	while (i < MAX_FUNCTIONS - 1 && c->functions[i].name && strcmp(c->functions[i].name, e->collective.function)) i++;
	bool again = e->collective.number < c->functions[i].next;
	c->functions[i].name = e->collective.function;
	c->functions[i].next = e->collective.number + 1;
	return again;
}

static void *event_v4(communicator *c, const event *e) {
	switch (e->type_v4) {
	case EVENT_COLLECTIVE:
		if (!replayed(c, e))
			return collective(c, e->collective.function, e->collective.count, e->collective.type, e->collective.root);
		((header *)c->records)->abandoned = 1; // only some members hear of a graph's replays, so counts mislead
		forget(c);
		return NULL;
	case EVENT_TRANSFER:
		return transfer(c, e);
	}
	return start_part(e->type_v4, e->parent);
}

// API events come before NCCL connects to the peers, which waits for them. What a CUDA graph captures gets no handle.
static void *event_v5(communicator *c, const event *e) {
	switch (e->type_v5) {
	case EVENT_COLLECTIVE_API:
		if (e->collective_api.captured) return NULL;
		return collective(
			c, e->collective_api.function, e->collective_api.count, e->collective_api.type, e->collective_api.root);
	case EVENT_COLLECTIVE:
		return e->parent;
	case EVENT_GROUP_API:
		return handle_of(c, ANY_PEER_SLOT);
	case EVENT_TRANSFER_API: // which does not name the peer; it runs until the group call returns
		if (e->transfer_api.captured) return NULL;
		if (find(e->parent) == c) {
			record r = {.count = e->transfer_api.count, .state = RUNNING};
			publish(c, ANY_PEER_SLOT, 1, r, e->transfer_api.function, e->transfer_api.type);
		}
		return handle_of(c, 0);
	case EVENT_TRANSFER:
		c->records[ANY_PEER_SLOT].state = DONE;
		return e->parent ? transfer(c, e) : NULL;
	}
	return start_part(e->type_v5, e->parent);
}

static int start(void *context, void **handle, const event *e, void *(*take)(communicator *, const event *)) {
	pthread_mutex_lock(&lock);
	communicator *c = find(context);
	*handle = c ? take(c, e) : NULL;
	pthread_mutex_unlock(&lock);
	return 0;
}

static int change(void *handle, int state, void *arguments) {
	(void)arguments;
	if (state != PROXY_IN_PROGRESS) return 0;
	pthread_mutex_lock(&lock);
	communicator *c = find(handle);
	if (c) begin_part(c, slot_of(handle));
	pthread_mutex_unlock(&lock);
	return 0;
}

static int stop(void *handle) {
	uint32_t slot = slot_of(handle);
	if (slot != ANY_PEER_SLOT && !((uintptr_t)handle & PART)) return 0;
	pthread_mutex_lock(&lock);
	communicator *c = find(handle);
	if (c && (slot == ANY_PEER_SLOT || (c->parts[slot] > 0 && --c->parts[slot] == 0))) finish(&c->records[slot]);
	pthread_mutex_unlock(&lock);
	return 0;
}

static int finalize(void *context) {
	pthread_mutex_lock(&lock);
	communicator *c = find(context);
	if (c) forget(c);
	pthread_mutex_unlock(&lock);
	return 0;
}

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int size, int rank, void *log) {
	(void)nodes, (void)log;
	observe(context, mask, EVENT_COLLECTIVE | EVENT_TRANSFER, name, id, size, rank);
	return 0;
}

static int init_v5(void **context, uint64_t id, int *mask, const char *name, int nodes, int size, int rank, void *log) {
	(void)nodes, (void)log;
	int events = EVENT_COLLECTIVE | EVENT_TRANSFER | EVENT_GROUP_API | EVENT_COLLECTIVE_API | EVENT_TRANSFER_API;
	observe(context, mask, events, name, id, size, rank);
	return 0;
}

static int start_v4(void *context, void **handle, const event *e) { return start(context, handle, e, event_v4); }
static int start_v5(void *context, void **handle, const event *e) { return start(context, handle, e, event_v5); }

const profiler_v4 ncclProfiler_v4 = {"gorun", init_v4, start_v4, stop, change, finalize};
const profiler_v5 ncclProfiler_v5 = {"gorun", init_v5, start_v5, stop, change, finalize};
