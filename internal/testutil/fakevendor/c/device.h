// The simulated device under the test doubles: memory that the host cannot
// touch, and streams that run late on threads of their own.
#ifndef GORUN_DOUBLE_DEVICE_H
#define GORUN_DOUBLE_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SIM_MAX_DEVICES = 16 };

// Each runtime's double defines these two.
int sim_current_device(void); // the calling thread's, numbered across the node, or -1
extern const char *const sim_visibility_variables[];

// settings.c
long sim_setting(const char *variable, long unset);
int sim_visible_count(void);
int sim_node_device(int ordinal); // -1 if it is not visible
// Unless it is 0, the devices are MIG instances of one GPU, and a process sees at most so many.
int sim_instances(void);
bool sim_reaches(int device, int peer);
// Reports a call that the vendor's documents forbid, and returns code.
__attribute__((format(printf, 2, 3))) int sim_refuse(int code, const char *format, ...);
__attribute__((format(printf, 1, 2), noreturn)) void sim_fault(const char *format, ...);
void sim_log(const char *call, size_t bytes);
void sim_log_stream(const char *call, int device, uint64_t stream, int priority, size_t bytes);
void *sim_new(size_t size);

// memory.c
typedef enum { SIM_PAGEABLE, SIM_DEVICE, SIM_IMPORTED, SIM_PINNED, SIM_STRADDLING } sim_space;
typedef struct {
	sim_space space;
	uint64_t base, id;
	size_t size;
	int device, fd;
	char *host;
} sim_region;

sim_region sim_find(uint64_t addr, size_t size);
bool sim_on_device(uint64_t addr, size_t size);
void *sim_memory(uint64_t addr, size_t size);
uint64_t sim_alloc(size_t size);                       // 0 if it does not fit
uint64_t sim_import(const sim_region *owner, int pid); // 0 if it is gone
bool sim_pin(uint64_t host, size_t size);
bool sim_remove(uint64_t base, sim_space space);

// stream.c
typedef struct sim_stream sim_stream;
typedef struct sim_event sim_event;
typedef struct sim_graph sim_graph;
typedef void sim_work(void *data);

uint64_t sim_stream_create(int priority);
sim_stream *sim_stream_find(uint64_t handle); // NULL unless it is the current device's; 0 is the default stream
// Puts the stream in the emptiest of that many hardware queues of its priority. A queue runs its streams' work in turn.
void sim_stream_share_queue(sim_stream *stream, int queues);
void sim_stream_destroy(sim_stream *stream);
// Enqueues work with a copy of data. A call that is not NULL goes to the log.
void sim_enqueue(sim_stream *stream, const char *call, size_t bytes, sim_work *work, const void *data, size_t size);
// Enqueues work to run now, even on a stream that is being captured.
void sim_enqueue_uncaptured(sim_stream *stream, sim_work *work, const void *data, size_t size);
void sim_enqueue_call(sim_stream *stream, const char *call, sim_work *function, void *data);
// A copy that treats pageable memory as badly as the runtimes may.
void sim_enqueue_copy(sim_stream *stream, const char *call, uint64_t dst, uint64_t src, size_t size);
bool sim_stream_idle(sim_stream *stream);
void sim_stream_synchronize(sim_stream *stream);
void sim_device_synchronize(void);
void sim_stream_abort(sim_stream *stream);
bool sim_work_aborted(void); // for work that is running

uint64_t sim_event_create(void);
sim_event *sim_event_find(uint64_t handle);
void sim_event_destroy(sim_event *event);
void sim_record(sim_event *event, sim_stream *stream, const char *call);
bool sim_wait(sim_stream *stream, sim_event *event, const char *call); // false across the edge of a capture
bool sim_event_captured(sim_event *event);
bool sim_event_reached(sim_event *event);

sim_graph *sim_capturing(sim_stream *stream); // NULL outside a capture
bool sim_any_capture(void);
void sim_spoil_captures(void);
void sim_capture_begin(sim_stream *stream);
sim_graph *sim_capture_end(sim_stream *stream); // NULL if it was spoilt or a fork was not joined
void sim_graph_launch(sim_graph *graph, sim_stream *stream);

#endif
