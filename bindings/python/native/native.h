/* libgorun-python.so is the compiled part of the Python package. It includes no header of Python's or PyTorch's and
 * links to neither: it declares the few functions of their stable ABIs that it calls. One build therefore serves all
 * their versions, and free-threaded Python too. */
#ifndef GORUN_PYTHON_NATIVE_H
#define GORUN_PYTHON_NATIVE_H

#include <pthread.h>
#include <stdint.h>

#include "gorun.h"

#define EXPORT __attribute__((visibility("default")))

/* A blocking call of libgorun, which gorun_python_watch may end by aborting its communicator. */
struct wait {
	gorunComm_t comm;
	int64_t timeout_ms; /* 0 has no limit */
	/* The rest belongs to wait.c. */
	int64_t first_seen_ms;
	unsigned interrupts;
	pthread_t thread;
	struct wait *next;
};

void begin_wait(struct wait *wait, gorunComm_t comm, int64_t timeout_ms);
void end_wait(struct wait *wait);

#endif
