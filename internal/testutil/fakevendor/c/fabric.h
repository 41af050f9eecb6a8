// The network under the doubles of NCCL and HCCL: the ranks of a communicator
// share one memfd. A send ends only when it has been received, and ranks that
// disagree on an operation hang until they are aborted, as on hardware.
#ifndef GORUN_DOUBLE_FABRIC_H
#define GORUN_DOUBLE_FABRIC_H

#include <stdatomic.h>

#include "device.h"

enum { FABRIC_MAX_RANKS = 16 };

typedef enum { I8, U8, I32, U32, I64, U64, F16, BF16, F32, F64, NO_TYPE } element;
typedef enum { SUM, PROD, MAX, MIN, AVG } reduction;
typedef enum { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, SCATTER, ALL_TO_ALL, BARRIER, SEND, RECV } kind;

// arithmetic.c
size_t element_size(element type);
// Reduces ranks consecutive arrays of count elements. Like NCCL, it averages floats by scaling each first.
void reduce_arrays(element type, reduction op, void *dst, const void *arrays, size_t count, int ranks);

typedef struct {
	struct shared *shared;
	int rank, size, device;
	atomic_bool aborted, closed;
	atomic_int error, unfinished;
	// For HCCL: one send and one receive run at a time, and a wait ends after patience_us unless that is 0.
	bool in_turn, connected;
	long patience_us;
	atomic_bool timed_out;
} fabric;

typedef struct {
	kind kind;
	element type;
	reduction reduction;
	int root; // or the peer
	uint64_t dst, src;
	size_t count; // of one share
} operation;

void fabric_make_id(char *id, size_t size);
// Returns NULL for a bad id, size or rank.
fabric *fabric_join(const char *id, int size, int rank, const char *host);
bool fabric_complete(fabric *f);
bool fabric_has_duplicate_device(fabric *f);
// Returns why the operation is wrong, or NULL.
const char *fabric_check(fabric *f, const operation *op);
// Enqueues operations as one piece of work. If it starts before the device's
// previous one has ended, the communicator's error becomes misuse.
void fabric_enqueue(fabric *f, sim_stream *stream, const char *call, const operation *ops, int count, int misuse);
void fabric_close(fabric *f);

#endif
