// The test double of NCCL, or of RCCL when it is linked with the HIP double.
// On a non-blocking communicator, some calls answer "in progress" and reach
// their stream only while the caller polls.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../../plugins/ncclkit/api.h"
#include "fabric.h"

NCCL_FUNCTIONS(DL_PROTOTYPE)

// Calls that reach the stream together. Ours never mix streams or communicators.
typedef struct {
	struct comm *comm;
	sim_stream *stream;
	const char *call;
	operation *ops;
	int count;
} group;

typedef struct comm {
	fabric *fabric;
	bool formed, blocking;
	unsigned launches;
	int polls_left;
	group delayed;
	// The slot of the thread that holds its latest background job, or NULL.
	struct comm **job;
	double launched_at;
} comm;

static _Thread_local group open_group;
static _Thread_local int depth, group_error;
static _Thread_local comm *thread_job;
static char warning[256];

// RCCL's double is that of ROCm 6.2.
static int version(void) {
	bool amd = !strcmp(sim_visibility_variables[0], "HIP_VISIBLE_DEVICES");
	return sim_setting("GORUN_DOUBLE_NCCL_VERSION", amd ? 22005 : 22809);
}

// Before 2.27 a call that goes on in the background keeps its job in the state of the calling thread.
static int in_progress(comm *c) {
	if (version() < 22700)
		*(c->job = &thread_job) = c;
	return k_ncclInProgress;
}

// Only the communicator's next call, on that thread, clears the job. Anything else corrupts it.
static void complete_job(const char *call, comm *c) {
	if ((c->job && c->job != &thread_job) || (thread_job && thread_job != c))
		sim_fault("%s: NCCL %d crashes unless each communicator keeps to a thread of its own", call, version());
	c->job = NULL;
	thread_job = NULL;
}

static int refuse(int code, const char *call, const char *why) {
	snprintf(warning, sizeof warning, "%s", why);
	return sim_refuse(code, "%s: %s", call, why);
}

#define NEED_COMM() \
	struct comm *c = (struct comm *)(uintptr_t)comm; \
	if (!c || c->fabric->closed) \
	return refuse(k_ncclInvalidArgument, __func__, "the communicator is not open")

int ncclGetVersion(int *code) { return *code = version(), 0; }
const char *ncclGetErrorString(int code) { return code == k_ncclRemoteError ? "remote process exited" : "invalid usage (run with NCCL_DEBUG=WARN for details)"; }
const char *ncclGetLastError(nccl_handle comm) { return (void)comm, warning; }
int ncclGetUniqueId(nccl_id *id) { return fabric_make_id(id->bytes, sizeof id->bytes), 0; }

static int create(const char *call, nccl_handle *handle, int size, nccl_id id, int rank, bool blocking) {
	if (depth || sim_current_device() < 0)
		return refuse(k_ncclInvalidUsage, call, "it needs a current device and no open group");
	comm *c = sim_new(sizeof *c);
	c->blocking = blocking;
	complete_job(call, c);
	if (!(c->fabric = fabric_join(id.bytes, size, rank, getenv("NCCL_HOSTID") ?: "")))
		return refuse(k_ncclInvalidArgument, call, "the id, size or rank is wrong");
	sim_log(call, size);
	*handle = (uintptr_t)c;
	return blocking ? k_ncclInProgress : in_progress(c);
}

int ncclCommInitRankConfig(nccl_handle *handle, int size, nccl_id id, int rank, void *config) {
	const nccl_config *settings = config;
	if (!settings || settings->magic != NCCL_CONFIG_MAGIC || settings->size < sizeof *settings || settings->blocking != 0)
		return refuse(k_ncclInvalidArgument, __func__, "the configuration is not that of a non-blocking communicator");
	return create(__func__, handle, size, id, rank, false);
}

int ncclCommInitRank(nccl_handle *handle, int size, nccl_id id, int rank) {
	int code = create(__func__, handle, size, id, rank, true);
	for (; code == k_ncclInProgress; usleep(1000))
		ncclCommGetAsyncError(*handle, &code);
	return code;
}

// While the setting holds, a blocking call waits as for a peer that never connects, until it is aborted.
static bool connects(comm *c) {
	if (!sim_setting("GORUN_DOUBLE_NEVER_CONNECT", 0))
		return true;
	for (sim_log("connect", 0); !c->fabric->closed;)
		usleep(1000);
	return false;
}

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static void launch(group *g) {
	g->comm->launched_at = now();
	fabric_enqueue(g->comm->fabric, g->stream, g->call, g->ops, g->count, k_ncclInvalidUsage);
	free(g->ops);
	*g = (group){0};
}

// A wait that a test has given up must not call this: getenv may crash while a later test sets variables.
static bool on_one_bus(const fabric *f) { return sim_instances() && f->size > 1 && !getenv("NCCL_HOSTID"); }

int ncclCommGetAsyncError(nccl_handle comm, int *code) {
	NEED_COMM();
	fabric *f = c->fabric;
	if (!c->formed && (c->formed = fabric_complete(f)) && (on_one_bus(f) || fabric_has_duplicate_device(f))) {
		strcpy(warning, version() < 23000 ? "Duplicate GPU detected" : "Multiple Ranks are using the same GPU");
		f->error = k_ncclInvalidUsage;
	}
	if (c->polls_left && !--c->polls_left)
		launch(&c->delayed);
	if (f->unfinished && !f->error)
		f->error = sim_setting("GORUN_DOUBLE_ASYNC_ERROR", 0);
	*code = !c->formed || c->polls_left ? k_ncclInProgress : f->error;
	return 0;
}

// Like the real calls, these free device memory and so wait for the device.
static int release(const char *call, fabric *f) {
	fabric_close(f);
	sim_device_synchronize();
	sim_log(call, f->size);
	return 0;
}

int ncclCommDestroy(nccl_handle comm) {
	NEED_COMM();
	complete_job(__func__, c);
	if (!c->formed || c->polls_left)
		return refuse(k_ncclInvalidArgument, __func__, "the previous call is still in progress");
	// A short send is done on the device before the proxy thread has taken it up, which this one does within 50 ms.
	if (version() < 22400 && now() - c->launched_at < 0.05)
		sim_refuse(0, "%s: NCCL %d drops the sends that its proxy thread has yet to see", __func__, version());
	while (c->fabric->unfinished)
		usleep(1000);
	return release(__func__, c->fabric);
}

int ncclCommAbort(nccl_handle comm) {
	NEED_COMM();
	complete_job(__func__, c);
	return release(__func__, c->fabric);
}

int ncclGroupStart(void) { return depth++, 0; }

int ncclGroupEnd(void) {
	if (!depth)
		return refuse(k_ncclInvalidUsage, __func__, "this thread has no open group");
	if (--depth)
		return 0;
	group g = open_group;
	int error = group_error;
	open_group = (group){0};
	group_error = 0;
	if (error || !g.count)
		return free(g.ops), error;
	if (g.comm->blocking && !connects(g.comm))
		return free(g.ops), k_ncclSystemError;
	if (g.comm->blocking || g.comm->launches++ % 3)
		return launch(&g), 0;
	g.comm->delayed = g;
	g.comm->polls_left = 3;
	return in_progress(g.comm);
}

static int add(const char *call, nccl_handle comm, nccl_handle stream, int type, int op, operation o) {
	NEED_COMM();
	complete_job(call, c);
	static const element elements[] = {
	    [k_ncclInt8] = I8, [k_ncclUint8] = U8, [k_ncclInt32] = I32, [k_ncclUint32] = U32, [k_ncclInt64] = I64, [k_ncclUint64] = U64,
	    [k_ncclFloat16] = F16, [k_ncclFloat32] = F32, [k_ncclFloat64] = F64, [k_ncclBfloat16] = BF16};
	static const reduction reductions[] = {[k_ncclSum] = SUM, [k_ncclProd] = PROD, [k_ncclMax] = MAX, [k_ncclMin] = MIN, [k_ncclAvg] = AVG};
	if (type < 0 || type > k_ncclBfloat16 || op < 0 || op > k_ncclAvg)
		return refuse(k_ncclInvalidArgument, call, "the type or reduction is out of range");
	o.type = elements[type];
	o.reduction = reductions[op];
	group *g = &open_group;
	sim_stream *s = sim_stream_find(stream);
	const char *wrong = !c->formed || c->polls_left ? "the previous call is still in progress"
	                  : !s ? "the stream is not one of the current device"
	                  : g->count && (g->comm != c || g->stream != s) ? "the double takes one communicator and stream a group"
	                  : fabric_check(c->fabric, &o);
	if (wrong)
		return refuse(k_ncclInvalidArgument, call, wrong);
	*g = (group){c, s, g->call ?: call, realloc(g->ops, (g->count + 1) * sizeof o), g->count + 1};
	g->ops[g->count - 1] = o;
	return 0;
}

static int enqueue(const char *call, nccl_handle comm, nccl_handle stream, int type, int op, operation o) {
	ncclGroupStart();
	int code = add(call, comm, stream, type, op, o);
	group_error = group_error ?: code;
	return ncclGroupEnd() ?: code;
}

#define ENQUEUE(op, ...) return enqueue(__func__, comm, stream, type, op, (operation){.count = count, __VA_ARGS__})

int ncclAllReduce(nccl_handle src, nccl_handle dst, size_t count, int type, int op, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(op, .kind = ALL_REDUCE, .dst = dst, .src = src);
}

int ncclReduce(nccl_handle src, nccl_handle dst, size_t count, int type, int op, int root, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(op, .kind = REDUCE, .dst = dst, .src = src, .root = root);
}

int ncclReduceScatter(nccl_handle src, nccl_handle dst, size_t count, int type, int op, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(op, .kind = REDUCE_SCATTER, .dst = dst, .src = src);
}

int ncclBroadcast(nccl_handle src, nccl_handle dst, size_t count, int type, int root, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(0, .kind = BROADCAST, .dst = dst, .src = src, .root = root);
}

int ncclAllGather(nccl_handle src, nccl_handle dst, size_t count, int type, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(0, .kind = ALL_GATHER, .dst = dst, .src = src);
}

int ncclSend(nccl_handle src, size_t count, int type, int peer, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(0, .kind = SEND, .src = src, .root = peer);
}

int ncclRecv(nccl_handle dst, size_t count, int type, int peer, nccl_handle comm, nccl_handle stream) {
	ENQUEUE(0, .kind = RECV, .dst = dst, .root = peer);
}
