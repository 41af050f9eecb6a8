// Prints "ready", and then waits in the way that its argument names. A line's comment is how tests find it.
#define _GNU_SOURCE
#include <alloca.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static volatile long turns, signals;

static void disturbed(const char *call) {
	printf("%s returned: %s\n", call, strerror(errno));
	exit(1);
}

static void count(int signal) { signals++; }

static void stay(int signal) {
	for (;;) pause(); // handler
}

static inline __attribute__((always_inline)) void doze(void) {
	for (;;) sleep(1000); // doze
}

static void *worker(void *unused) {
	for (;;) pause(); // worker
}

__attribute__((noinline)) void await(const char *how) {
	static char data[1 << 20];
	struct epoll_event event;
	struct timeval hour = {3600, 0};
	int ends[2];
	pthread_t thread;
	if (!strcmp(how, "sleep")) doze(); // sleep
	if (!strcmp(how, "spin")) for (;;) turns++; // spin
	if (!strcmp(how, "signal")) signal(SIGUSR1, stay), raise(SIGUSR1); // signal
	if (!strcmp(how, "epoll")) epoll_wait(epoll_create1(0), &event, 1, -1), disturbed(how); // epoll
	if (!strcmp(how, "write")) pipe(ends), write(ends[1], data, sizeof data), disturbed(how); // write
	if (!strcmp(how, "recv")) {
		socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
		setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &hour, sizeof hour);
		recv(ends[0], data, 1, 0), disturbed(how); // recv
	}
	if (!strcmp(how, "vfork") && vfork() == 0) // vfork
		for (;;) pause();
	if (!strcmp(how, "leave")) pthread_create(&thread, NULL, worker, NULL), pthread_exit(NULL);
	if (!strcmp(how, "flicker"))
		for (int poller = epoll_create1(0);;) {
			for (int i = 0; i < 2000000; i++) turns++;
			if (epoll_wait(poller, &event, 1, 1) < 0) disturbed(how);
		}
	if (!strcmp(how, "signals"))
		for (signal(SIGRTMIN, count);;) {
			long before = signals;
			raise(SIGRTMIN);
			if (signals != before + 1) disturbed(how);
		}
	disturbed("await");
}

// Its frame has no fixed size, so only the frame pointer leads past it.
__attribute__((noinline)) void outer(const char *how) {
	volatile char *scratch = alloca(4096 + strlen(how));
	await(how); // outer
	scratch[0] = 0;
}

int main(int argc, char **argv) {
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // for the oracles, which are not ancestors
	if (argc > 2) prctl(PR_SET_DUMPABLE, 0);
	printf("ready %d\n", getpid());
	fflush(stdout);
	outer(argv[1]); // main
	return 0;
}
