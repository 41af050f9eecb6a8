#include "fabric.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CHUNK = 256 << 10 };

// One direction between two ranks. The tag describes the whole transfer.
typedef struct {
	atomic_bool full;
	uint64_t tag;
	char data[CHUNK];
} channel;

struct shared {
	atomic_int joined;
	struct {
		atomic_uint doorbell;
		int device;
		char host[64];
	} ranks[FABRIC_MAX_RANKS];
	channel channels[2][FABRIC_MAX_RANKS][FABRIC_MAX_RANKS]; // collectives or sends; from; to
};

void fabric_make_id(char *id, size_t size) {
	int fd = memfd_create("fabric", MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, sizeof(struct shared)))
		sim_fault("cannot make a communicator's memory: %m");
	snprintf(memset(id, 0, size), size, "/proc/%d/fd/%d", getpid(), fd);
}

fabric *fabric_join(const char *id, int size, int rank, const char *host) {
	int pid, number;
	if (size > FABRIC_MAX_RANKS || rank < 0 || rank >= size || sscanf(id, "/proc/%d/fd/%d", &pid, &number) != 2)
		return NULL;
	int fd = open(id, O_RDWR | O_CLOEXEC);
	struct shared *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (shared == MAP_FAILED)
		return NULL;
	fabric *f = sim_new(sizeof *f);
	*f = (fabric){.shared = shared, .rank = rank, .size = size, .device = sim_current_device()};
	shared->ranks[rank].device = f->device;
	snprintf(shared->ranks[rank].host, sizeof shared->ranks[rank].host, "%s", host);
	if (!*host)
		gethostname(shared->ranks[rank].host, sizeof shared->ranks[rank].host - 1);
	shared->joined++;
	return f;
}

bool fabric_complete(fabric *f) { return f->shared->joined == f->size; }

bool fabric_has_duplicate_device(fabric *f) {
	for (int a = 0; a < f->size; a++)
		for (int b = 0; b < a; b++)
			if (f->shared->ranks[a].device == f->shared->ranks[b].device && !strcmp(f->shared->ranks[a].host, f->shared->ranks[b].host))
				return true;
	return false;
}

void fabric_close(fabric *f) { f->closed = f->aborted = true; }

// The bytes that this rank reads and writes.
static void extents(fabric *f, const operation *op, size_t *src, size_t *dst) {
	size_t one = op->count * element_size(op->type), all = one * f->size;
	bool root = op->root == f->rank;
	switch (op->kind) {
	case ALL_REDUCE: *src = one, *dst = one; return;
	case REDUCE: *src = one, *dst = root ? one : 0; return;
	case REDUCE_SCATTER: *src = all, *dst = one; return;
	case BROADCAST: *src = root ? one : 0, *dst = one; return;
	case ALL_GATHER: *src = one, *dst = all; return;
	case SCATTER: *src = root ? all : 0, *dst = one; return;
	case ALL_TO_ALL: *src = all, *dst = all; return;
	case SEND: *src = one, *dst = 0; return;
	case RECV: *src = 0, *dst = one; return;
	default: *src = 0, *dst = 0;
	}
}

const char *fabric_check(fabric *f, const operation *op) {
	if (op->type == NO_TYPE || op->root < 0 || op->root >= f->size)
		return "the type, root or peer is out of range";
	if (f->device != sim_current_device())
		return "the communicator's device is not current";
	size_t src, dst;
	extents(f, op, &src, &dst);
	if ((src && !sim_on_device(op->src, src)) || (dst && !sim_on_device(op->dst, dst)))
		return "a buffer is not within this device's memory";
	if (op->src % element_size(op->type) || op->dst % element_size(op->type))
		return "a buffer is not aligned to its elements";
	bool overlap = src && dst && op->src < op->dst + dst && op->dst < op->src + src;
	bool in_place = src < dst ? op->src == op->dst + f->rank * src : src > dst ? op->dst == op->src + f->rank * dst : op->src == op->dst;
	return overlap && (!in_place || op->kind == ALL_TO_ALL) ? "the buffers overlap, and not in place" : NULL;
}

typedef struct {
	channel *channel;
	bool send, lone, done;
	int peer;
	char *data;
	size_t size, moved;
	uint64_t tag;
} transfer;

static transfer plan(fabric *f, const operation *op, bool send, int peer, char *data, size_t size) {
	bool lone = op->kind == SEND || op->kind == RECV;
	// Like the vendors' libraries, it notices neither another type nor another reduction.
	uint64_t tag = lone ? size : size ^ (uint64_t)(op->kind << 16 | op->root) << 40;
	channel *c = &f->shared->channels[lone][send ? f->rank : peer][send ? peer : f->rank];
	return (transfer){.channel = c, .send = send, .lone = lone, .peer = peer, .data = data, .size = size, .tag = tag};
}

// Reports whether the transfer moved on.
static bool step(fabric *f, transfer *t) {
	channel *c = t->channel;
	if (c->full == t->send || (!t->send && c->tag != t->tag))
		return false;
	size_t size = t->size - t->moved < CHUNK ? t->size - t->moved : CHUNK;
	if (t->send && !size)
		return t->done = true;
	if (t->send)
		c->tag = t->tag;
	memcpy(t->send ? c->data : t->data + t->moved, t->send ? t->data + t->moved : c->data, size);
	t->moved += size;
	t->done = !t->send && t->moved == t->size;
	c->full = t->send;
	atomic_uint *doorbell = &f->shared->ranks[t->peer].doorbell;
	++*doorbell;
	syscall(SYS_futex, doorbell, FUTEX_WAKE, 1, NULL, NULL, 0);
	return true;
}

static long now_us(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Runs transfers together, those of one channel in order. Returns false if aborted or timed out.
static bool exchange(fabric *f, transfer *transfers, int count) {
	atomic_uint *doorbell = &f->shared->ranks[f->rank].doorbell;
	long start = now_us();
	while (!f->aborted && !sim_work_aborted() && !f->timed_out) {
		unsigned rung = *doorbell;
		bool busy[2][FABRIC_MAX_RANKS] = {{false}}, moved = false, waiting = false;
		for (transfer *t = transfers; t < transfers + count; t++) {
			int lane = t->lone && f->in_turn ? 0 : t->peer;
			if (t->done || !t->size || busy[t->send][lane])
				continue;
			busy[t->send][lane] = waiting = true;
			moved |= step(f, t);
		}
		if (!waiting)
			return true;
		f->timed_out = !moved && f->patience_us && now_us() - start > f->patience_us;
		if (!moved)
			syscall(SYS_futex, doorbell, FUTEX_WAIT, rung, &(struct timespec){0, 10000000}, NULL, 0);
	}
	return false;
}

// Every rank sends each share straight to those who need it, and only then writes its own result.
static void run_collective(fabric *f, const operation *op) {
	size_t src_size, dst_size, share = op->kind == BARRIER ? 1 : op->count * element_size(op->type);
	extents(f, op, &src_size, &dst_size);
	char token = 0, *src = op->kind == BARRIER ? &token : sim_memory(op->src, src_size), *inbox = sim_new(share * f->size);
	bool from_root = op->kind == BROADCAST || op->kind == SCATTER, to_root = op->kind == REDUCE;
	bool split = op->kind == REDUCE_SCATTER || op->kind == SCATTER || op->kind == ALL_TO_ALL;
	transfer transfers[2 * FABRIC_MAX_RANKS];
	int count = 0;
	for (int peer = 0; peer < f->size; peer++) {
		if ((!from_root || f->rank == op->root) && (!to_root || peer == op->root))
			transfers[count++] = plan(f, op, true, peer, src + split * peer * share, share);
		if ((!from_root || peer == op->root) && (!to_root || f->rank == op->root))
			transfers[count++] = plan(f, op, false, peer, inbox + !from_root * peer * share, share);
	}
	if (exchange(f, transfers, count) && dst_size) {
		if (op->kind <= REDUCE_SCATTER)
			reduce_arrays(op->type, op->reduction, sim_memory(op->dst, dst_size), inbox, op->count, f->size);
		else
			memcpy(sim_memory(op->dst, dst_size), inbox, dst_size);
	}
	free(inbox);
}

typedef struct {
	fabric *fabric, *previous;
	uint64_t turn; // 0 in a graph, which is launched whenever the program likes
	int misuse, count;
	operation ops[];
} work;

static _Atomic uint64_t issued[SIM_MAX_DEVICES], ended[SIM_MAX_DEVICES];
static fabric *_Atomic latest[SIM_MAX_DEVICES];

static void run_work(void *data) {
	work *w = data;
	fabric *f = w->fabric;
	if (w->turn > ended[f->device] + 1 && !f->aborted && !w->previous->aborted)
		f->error = sim_refuse(w->misuse, "communication on one device must run in the order of its calls");
	transfer *transfers = sim_new(w->count * sizeof *transfers);
	int count = 0;
	for (operation *op = w->ops; op < w->ops + w->count && !f->aborted; op++) {
		size_t size = op->count * element_size(op->type);
		if (op->kind == SEND || op->kind == RECV)
			transfers[count++] = plan(f, op, op->kind == SEND, op->root, sim_memory(op->kind == SEND ? op->src : op->dst, size), size);
		else
			run_collective(f, op);
	}
	exchange(f, transfers, count);
	free(transfers);
	if (w->turn > ended[f->device])
		ended[f->device] = w->turn;
	f->unfinished -= w->turn != 0;
}

void fabric_enqueue(fabric *f, sim_stream *stream, const char *call, const operation *ops, int count, int misuse) {
	size_t size = sizeof(work) + count * sizeof *ops;
	work *w = sim_new(size);
	*w = (work){f, atomic_exchange(&latest[f->device], f), sim_capturing(stream) ? 0 : ++issued[f->device], misuse, count};
	memcpy(w->ops, ops, count * sizeof *ops);
	f->unfinished += w->turn != 0;
	sim_enqueue(stream, call, ops->count * element_size(ops->type), run_work, w, size);
	free(w);
}
