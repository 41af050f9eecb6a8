// Streams, events and graph capture. A stream's thread starts work late, by up
// to GORUN_DOUBLE_DELAY_US, so that a missing wait gives a wrong result.
// Streams, events and graphs are never freed, so a stale handle is always caught.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device.h"

enum { MAX_LANES = 64, MAX_QUEUES = 128 };

// A point is reached when its stream has finished that many items.
typedef struct {
	sim_stream *stream;
	uint64_t count;
} point;

// An item is work, or a wait for a point. In a graph it is work, a mark, or a wait for a mark.
typedef struct item {
	struct item *next;
	sim_work *work;
	point after, behind; // behind is what precedes it in a shared hardware queue
	int lane;
	struct item *mark;
	size_t size;
	max_align_t data[];
} item;

typedef struct {
	item *first, *last;
} queue;

// How much work of each lane, a captured stream, lies before some place in a capture.
typedef struct {
	unsigned work[MAX_LANES];
} lane_clock;

typedef struct {
	point end;
	int streams;
} hardware_queue;

struct sim_stream {
	sim_stream *next;
	int device, priority;
	bool is_default, destroyed;
	atomic_bool aborted;
	queue items;
	hardware_queue *hardware; // NULL if it has one of its own
	uint64_t issued, finished;
	pthread_cond_t has_items, has_finished;
	sim_graph *capture;
	int lane;
	lane_clock seen;
};

struct sim_event {
	sim_event *next;
	bool destroyed;
	point at;
	sim_graph *capture;
	item *mark;
	lane_clock seen;
};

struct sim_graph {
	queue items;
	bool open, spoilt;
	int lanes;
	sim_stream *captured[MAX_LANES], *replay[MAX_LANES];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sim_stream *streams;
static sim_event *events;
static _Thread_local sim_stream *running;

static void unlock(int *unused) {
	(void)unused;
	pthread_mutex_unlock(&mutex);
}
#define LOCK_SCOPE() __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&mutex)

static item *append(queue *q, sim_work *work, const void *data, size_t size) {
	item *i = sim_new(sizeof *i + size);
	i->work = work;
	i->size = size;
	if (size)
		memcpy(i->data, data, size);
	*(q->first ? &q->last->next : &q->first) = i;
	return q->last = i;
}

static item *issue_uncaptured(sim_stream *s, sim_work *work, const void *data, size_t size) {
	s->issued++;
	pthread_cond_signal(&s->has_items);
	item *i = append(&s->items, work, data, size);
	if (s->hardware) {
		i->behind = s->hardware->end;
		s->hardware->end = (point){s, s->issued};
	}
	return i;
}

static item *issue(sim_stream *s, sim_work *work, const void *data, size_t size) {
	if (!s->capture)
		return issue_uncaptured(s, work, data, size);
	item *i = append(&s->capture->items, work, data, size);
	i->lane = s->lane;
	s->seen.work[s->lane] += work != NULL;
	return i;
}

static void await(point p) {
	while (p.stream && p.stream->finished < p.count)
		pthread_cond_wait(&p.stream->has_finished, &mutex);
}

static point end_of(sim_stream *s) { return (point){s, s->issued}; }

static void *serve(void *stream) {
	sim_stream *s = running = stream;
	long delay = sim_setting("GORUN_DOUBLE_DELAY_US", 200);
	unsigned seed = (uintptr_t)s ^ getpid();
	LOCK_SCOPE();
	for (bool late = true; s->items.first || !s->destroyed;) {
		item *i = s->items.first;
		if (!i) {
			late = true;
			pthread_cond_wait(&s->has_items, &mutex);
			continue;
		}
		s->items.first = i->next;
		await(i->behind);
		await(i->after);
		if (i->work && !s->aborted) {
			pthread_mutex_unlock(&mutex);
			if (late && delay)
				usleep(rand_r(&seed) % delay);
			late = rand_r(&seed) % 8 == 0;
			i->work(i->data);
			pthread_mutex_lock(&mutex);
		}
		free(i);
		s->finished++;
		pthread_cond_broadcast(&s->has_finished);
	}
	return NULL;
}

static sim_stream *start(int priority) {
	sim_stream *s = sim_new(sizeof *s);
	*s = (sim_stream){.next = streams, .device = sim_current_device(), .priority = priority,
	                  .has_items = PTHREAD_COND_INITIALIZER, .has_finished = PTHREAD_COND_INITIALIZER};
	pthread_t thread;
	if (pthread_create(&thread, NULL, serve, s) || pthread_detach(thread))
		sim_fault("cannot start a stream's thread");
	return streams = s;
}

uint64_t sim_stream_create(int priority) {
	LOCK_SCOPE();
	return (uintptr_t)start(priority);
}

static uint64_t handle_of(sim_stream *s) { return s->is_default ? 0 : (uintptr_t)s; }

sim_stream *sim_stream_find(uint64_t handle) {
	int device = sim_current_device();
	LOCK_SCOPE();
	for (sim_stream *s = streams; s; s = s->next)
		if (handle_of(s) == handle && s->device == device && !s->destroyed)
			return s;
	if (handle || device < 0)
		return NULL;
	start(0)->is_default = true;
	return streams;
}

void sim_stream_share_queue(sim_stream *s, int queues) {
	static hardware_queue pools[SIM_MAX_DEVICES][2][MAX_QUEUES];
	hardware_queue *pool = pools[s->device][s->priority < 0];
	LOCK_SCOPE();
	s->hardware = pool;
	for (int i = 1; i < queues && i < MAX_QUEUES; i++)
		if (pool[i].streams < s->hardware->streams)
			s->hardware = &pool[i];
	s->hardware->streams++;
}

void sim_stream_destroy(sim_stream *s) {
	LOCK_SCOPE();
	if (s->hardware)
		s->hardware->streams--;
	s->destroyed = true;
	pthread_cond_signal(&s->has_items);
}

void sim_enqueue(sim_stream *s, const char *call, size_t bytes, sim_work *work, const void *data, size_t size) {
	if (call)
		sim_log_stream(call, s->device, handle_of(s), s->priority, bytes);
	if (!work)
		return;
	LOCK_SCOPE();
	issue(s, work, data, size);
}

void sim_enqueue_uncaptured(sim_stream *s, sim_work *work, const void *data, size_t size) {
	LOCK_SCOPE();
	issue_uncaptured(s, work, data, size);
}

typedef struct {
	sim_work *function;
	void *data;
} host_call;

static void run_call(void *data) {
	host_call *c = data;
	c->function(c->data);
}

void sim_enqueue_call(sim_stream *s, const char *call, sim_work *function, void *data) {
	sim_enqueue(s, call, 0, run_call, &(host_call){function, data}, sizeof(host_call));
}

typedef struct {
	uint64_t dst, src;
	size_t size;
	void *pageable_dst, *snapshot;
} copy;

static void run_copy(void *data) {
	copy *c = data;
	memmove(c->pageable_dst ?: sim_memory(c->dst, c->size), c->snapshot ?: sim_memory(c->src, c->size), c->size);
	free(c->snapshot);
}

void sim_enqueue_copy(sim_stream *s, const char *call, uint64_t dst, uint64_t src, size_t size) {
	copy c = {dst, src, size, NULL, NULL};
	if (sim_find(src, size).space == SIM_PAGEABLE)
		c.snapshot = memcpy(sim_new(size), (void *)(uintptr_t)src, size);
	if (sim_find(dst, size).space == SIM_PAGEABLE)
		c.pageable_dst = (void *)(uintptr_t)dst;
	if ((c.snapshot || c.pageable_dst) && sim_capturing(s))
		sim_fault("%s with pageable memory under capture", call);
	sim_enqueue(s, call, size, run_copy, &c, sizeof c);
	if (c.pageable_dst)
		sim_stream_synchronize(s);
}

bool sim_stream_idle(sim_stream *s) {
	LOCK_SCOPE();
	return s->finished == s->issued;
}

void sim_stream_synchronize(sim_stream *s) {
	LOCK_SCOPE();
	await(end_of(s));
}

void sim_device_synchronize(void) {
	int device = sim_current_device();
	LOCK_SCOPE();
	for (sim_stream *s = streams; s; s = s->next)
		if (s->device == device)
			await(end_of(s));
}

void sim_stream_abort(sim_stream *s) { s->aborted = true; }
bool sim_work_aborted(void) { return running && running->aborted; }

uint64_t sim_event_create(void) {
	sim_event *e = sim_new(sizeof *e);
	LOCK_SCOPE();
	e->next = events;
	return (uintptr_t)(events = e);
}

sim_event *sim_event_find(uint64_t handle) {
	LOCK_SCOPE();
	for (sim_event *e = events; e; e = e->next)
		if ((uintptr_t)e == handle && !e->destroyed)
			return e;
	return NULL;
}

void sim_event_destroy(sim_event *e) {
	LOCK_SCOPE();
	e->destroyed = true;
}

void sim_record(sim_event *e, sim_stream *s, const char *call) {
	sim_enqueue(s, call, 0, NULL, NULL, 0);
	LOCK_SCOPE();
	e->at = end_of(s);
	if ((e->capture = s->capture)) {
		e->mark = issue(s, NULL, NULL, 0);
		e->seen = s->seen;
	}
}

static void add_lane(sim_graph *g, sim_stream *s) {
	if (g->lanes == MAX_LANES)
		sim_fault("more than %d streams in one capture", MAX_LANES);
	s->capture = g;
	s->seen = (lane_clock){{0}};
	g->captured[s->lane = g->lanes++] = s;
}

bool sim_wait(sim_stream *s, sim_event *e, const char *call) {
	sim_enqueue(s, call, 0, NULL, NULL, 0);
	LOCK_SCOPE();
	if (!s->capture && e->capture && e->capture->open && !s->is_default)
		add_lane(e->capture, s);
	if (s->capture != e->capture) {
		if (s->capture)
			s->capture->spoilt = true;
		return false;
	}
	item *i = issue(s, NULL, NULL, 0);
	if (!s->capture) {
		i->after = e->at;
		return true;
	}
	i->mark = e->mark;
	for (int lane = 0; lane < MAX_LANES; lane++)
		if (s->seen.work[lane] < e->seen.work[lane])
			s->seen.work[lane] = e->seen.work[lane];
	return true;
}

bool sim_event_captured(sim_event *e) {
	LOCK_SCOPE();
	return e->capture;
}

bool sim_event_reached(sim_event *e) {
	LOCK_SCOPE();
	return !e->at.stream || e->at.stream->finished >= e->at.count;
}

sim_graph *sim_capturing(sim_stream *s) {
	LOCK_SCOPE();
	return s->capture;
}

bool sim_any_capture(void) {
	LOCK_SCOPE();
	for (sim_stream *s = streams; s; s = s->next)
		if (s->capture)
			return true;
	return false;
}

void sim_spoil_captures(void) {
	LOCK_SCOPE();
	for (sim_stream *s = streams; s; s = s->next)
		if (s->capture)
			s->capture->spoilt = true;
}

void sim_capture_begin(sim_stream *s) {
	sim_graph *g = sim_new(sizeof *g);
	g->open = true;
	LOCK_SCOPE();
	add_lane(g, s);
}

sim_graph *sim_capture_end(sim_stream *s) {
	LOCK_SCOPE();
	sim_graph *g = s->capture;
	if (!g || s->lane != 0)
		return NULL;
	for (int lane = 0; lane < g->lanes; lane++) {
		g->spoilt |= s->seen.work[lane] != g->captured[lane]->seen.work[lane];
		g->captured[lane]->capture = NULL;
	}
	g->open = false;
	return g->spoilt ? NULL : g;
}

// Each lane replays on a stream of its own, so branches run side by side.
void sim_graph_launch(sim_graph *g, sim_stream *s) {
	LOCK_SCOPE();
	g->replay[0] = s;
	for (item *i = g->items.first; i; i = i->next) {
		sim_stream *lane = g->replay[i->lane] ?: (g->replay[i->lane] = start(0));
		if (i->work)
			issue(lane, i->work, i->data, i->size);
		else if (i->mark)
			issue(lane, NULL, NULL, 0)->after = i->mark->after;
		else
			i->after = end_of(lane);
	}
}
