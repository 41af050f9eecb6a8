// What gorun's probe uses of NCCL's profiler interface: version 4 came with NCCL 2.27, and 5 with 2.28.
// Later releases still accept them. NCCL's packages do not install these declarations.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The types of event, which are also the bits of the mask that asks for them. Version 4 has no API events.
enum {
	EVENT_COLLECTIVE = 1 << 1,
	EVENT_TRANSFER = 1 << 2,
	EVENT_PROXY = 1 << 3,
	EVENT_KERNEL = 1 << 6,
	EVENT_GROUP_API = 1 << 8,
	EVENT_COLLECTIVE_API = 1 << 9,
	EVENT_TRANSFER_API = 1 << 10,
};

// The state of a proxy event that the network transport has taken up. No other transport stops such an event.
enum { PROXY_IN_PROGRESS = 19 };

// The start of an event's descriptor. Version 5 widens the type, whose bytes beyond the first are padding in 4.
typedef struct {
	union {
		uint8_t type_v4;
		uint64_t type_v5;
	};
	void *parent;
	int rank;
	union {
		struct {
			uint64_t number;
			const char *function;
			const void *send, *receive;
			size_t count;
			int root;
			const char *type;
		} collective;
		struct {
			const char *function;
			void *buffer;
			const char *type;
			size_t count;
			int peer;
		} transfer;
		struct {
			const char *function;
			size_t count;
			const char *type;
			int root;
			void *stream;
			bool captured;
		} collective_api;
		struct {
			const char *function;
			size_t count;
			const char *type;
			void *stream;
			bool captured;
		} transfer_api;
	};
} event;

#define PROFILER(...) \
	struct { \
		const char *name; \
		int (*init)(void **context, __VA_ARGS__, int nodes, int size, int member, void *log); \
		int (*start)(void *context, void **handle, const event *e); \
		int (*stop)(void *handle); \
		int (*change)(void *handle, int state, void *arguments); \
		int (*finalize)(void *context); \
	}
typedef PROFILER(int *mask, const char *name, uint64_t id) profiler_v4;
typedef PROFILER(uint64_t id, int *mask, const char *name) profiler_v5;
