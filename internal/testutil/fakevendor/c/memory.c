// Device memory. Each allocation is a memfd, which other processes can import,
// behind an address range that faults when the host touches it.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device.h"

static const size_t largest_allocation = 64ULL << 30, poisoned_bytes = 1 << 20;

typedef struct entry {
	sim_region region;
	struct entry *next;
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *entries;
static uint64_t last_id;

static uint64_t add(sim_region region) {
	entry *e = sim_new(sizeof *e);
	pthread_mutex_lock(&lock);
	region.id = ++last_id;
	*e = (entry){region, entries};
	entries = e;
	pthread_mutex_unlock(&lock);
	return region.base;
}

sim_region sim_find(uint64_t addr, size_t size) {
	sim_region found = {.space = SIM_PAGEABLE};
	pthread_mutex_lock(&lock);
	for (entry *e = entries; e; e = e->next) {
		uint64_t base = e->region.base, end = base + e->region.size;
		if (addr < end && addr + (size ? size : 1) > base) {
			found = e->region;
			if (addr < base || addr + size > end)
				found.space = SIM_STRADDLING;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

bool sim_on_device(uint64_t addr, size_t size) {
	sim_region region = sim_find(addr, size);
	return (region.space == SIM_DEVICE || region.space == SIM_IMPORTED) && region.device == sim_current_device();
}

void *sim_memory(uint64_t addr, size_t size) {
	if (!size)
		return NULL;
	sim_region region = sim_find(addr, size);
	if (region.space == SIM_PAGEABLE || region.space == SIM_STRADDLING)
		sim_fault("the device touched %zu bytes at %#llx, which are not mapped", size, (unsigned long long)addr);
	return region.host + (addr - region.base);
}

static uint64_t map(sim_region region) {
	void *addresses = mmap(NULL, region.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	region.host = mmap(NULL, region.size, PROT_READ | PROT_WRITE, MAP_SHARED, region.fd, 0);
	if (addresses == MAP_FAILED || region.host == MAP_FAILED)
		sim_fault("cannot map %zu bytes: %m", region.size);
	if (region.space == SIM_DEVICE)
		memset(region.host, 0xa5, region.size < poisoned_bytes ? region.size : poisoned_bytes);
	region.base = (uintptr_t)addresses;
	return add(region);
}

uint64_t sim_alloc(size_t size) {
	if (size > largest_allocation)
		return 0;
	int fd = memfd_create("double", MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, size))
		sim_fault("cannot back %zu bytes: %m", size);
	return map((sim_region){.space = SIM_DEVICE, .size = size, .device = sim_current_device(), .fd = fd});
}

uint64_t sim_import(const sim_region *owner, int pid) {
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, owner->fd);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return 0;
	if (lseek(fd, 0, SEEK_END) != (off_t)owner->size) {
		close(fd);
		return 0;
	}
	return map((sim_region){.space = SIM_IMPORTED, .size = owner->size, .device = owner->device, .fd = fd});
}

bool sim_pin(uint64_t host, size_t size) {
	if (sim_find(host, size).space != SIM_PAGEABLE)
		return false;
	return add((sim_region){.space = SIM_PINNED, .base = host, .size = size, .device = -1, .host = (char *)(uintptr_t)host});
}

bool sim_remove(uint64_t base, sim_space space) {
	pthread_mutex_lock(&lock);
	entry **link = &entries;
	while (*link && ((*link)->region.base != base || (*link)->region.space != space))
		link = &(*link)->next;
	entry *e = *link;
	if (e)
		*link = e->next;
	pthread_mutex_unlock(&lock);
	if (!e)
		return false;
	if (space != SIM_PINNED) {
		munmap((void *)(uintptr_t)base, e->region.size);
		munmap(e->region.host, e->region.size);
		close(e->region.fd);
	}
	free(e);
	return true;
}
