/* Ends the blocking calls that outlast their timeout, or that Ctrl-C interrupts.
 *
 * A call only puts itself on a list, with no system call and no look at the clock. A thread of Python's reads the list
 * a few times a second. Python runs its signal handlers only between calls, so SIGINT is also counted here. */
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#include "native.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct wait *waits;

static atomic_uint interrupts;
static void (*python_handler)(int);

static void forget_waits(void) {
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	waits = NULL;
}

__attribute__((constructor)) static void set_up(void) { pthread_atfork(NULL, NULL, forget_waits); }

void begin_wait(struct wait *wait, gorunComm_t comm, int64_t timeout_ms) {
	*wait = (struct wait){.comm = comm, .timeout_ms = timeout_ms, .interrupts = interrupts, .thread = pthread_self()};
	pthread_mutex_lock(&lock);
	wait->next = waits;
	waits = wait;
	pthread_mutex_unlock(&lock);
}

void end_wait(struct wait *wait) {
	pthread_mutex_lock(&lock);
	struct wait **link = &waits;
	while (*link != wait)
		link = &(*link)->next;
	*link = wait->next;
	pthread_mutex_unlock(&lock);
}

static void count_interrupt(int number) {
	python_handler(number);
	interrupts++;
}

/* Puts count_interrupt in front of Python's handler, where signal.signal removes it. The main thread must not be
 * running Python. A handler that another library has put in front of this one is left alone. */
EXPORT void gorun_python_count_interrupts(void) {
	struct sigaction action;
	if (sigaction(SIGINT, NULL, &action) || action.sa_flags & SA_SIGINFO)
		return;
	if (!python_handler && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
		python_handler = action.sa_handler;
	if (python_handler && action.sa_handler == python_handler) {
		action.sa_handler = count_interrupt;
		sigaction(SIGINT, &action, NULL);
	}
}

/* Looks at the waits once. interruptible is the thread whose wait Ctrl-C ends, or 0. */
EXPORT void gorun_python_watch(__typeof__(gorunCommAbort) *abort_comm, pthread_t interruptible) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	const int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
	char reason[128] = "interrupted";
	gorunComm_t failed = NULL;

	pthread_mutex_lock(&lock);
	for (struct wait *wait = waits; wait && !failed; wait = wait->next) {
		if (!wait->first_seen_ms)
			wait->first_seen_ms = now_ms;
		const bool may_interrupt = pthread_equal(wait->thread, interruptible);
		if (may_interrupt)
			gorun_python_count_interrupts();
		if (may_interrupt && wait->interrupts != interrupts) {
			failed = wait->comm;
			wait->interrupts = interrupts;
		} else if (wait->timeout_ms && now_ms - wait->first_seen_ms >= wait->timeout_ms) {
			snprintf(reason, sizeof reason, "it waited for the other ranks longer than the process group's timeout of %g s",
			         (double)wait->timeout_ms / 1000);
			failed = wait->comm;
			wait->timeout_ms = 0;
		}
	}
	pthread_mutex_unlock(&lock);
	if (failed)
		abort_comm(failed, reason); /* fails only if it has been closed */
}
