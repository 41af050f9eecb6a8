//go:build pmix

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "_cgo_export.h"

static pmix_status_t on_connect(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_INIT, (pmix_proc_t *)proc, 0, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_finalize(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_FINALIZE, (pmix_proc_t *)proc, 0, done, context);
	return PMIX_SUCCESS;
}

// As with mpirun, an abort of any communicator ends the whole job.
static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char message[], pmix_proc_t victims[],
                              size_t count, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_ABORT, (pmix_proc_t *)proc, code, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_fence(const pmix_proc_t members[], size_t count, const pmix_info_t info[], size_t info_count, char *data,
                              size_t size, pmix_modex_cbfunc_t done, void *context) {
	startFence((pmix_proc_t *)members, count, data, size, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_barrier(const pmix_proc_t members[], size_t count, const pmix_info_t info[], size_t info_count,
                                pmix_op_cbfunc_t done, void *context) {
	startBarrier((pmix_proc_t *)members, count, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_group(pmix_group_operation_t operation, char name[], const pmix_proc_t members[], size_t count,
                              const pmix_info_t info[], size_t info_count, pmix_info_cbfunc_t done, void *context) {
	// No other node waits for the end of a local group. If it is not answered at once, OpenPMIx 5.0 asks
	// twice, and frees the request twice.
	for (size_t i = 0; operation == PMIX_GROUP_DESTRUCT && i < info_count; i++) {
		if (strcmp(info[i].key, PMIX_GROUP_LOCAL_ONLY) == 0) {
			return PMIX_OPERATION_SUCCEEDED;
		}
	}
	startGroup(name, (pmix_proc_t *)members, count, (pmix_info_t *)info, info_count, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_fetch(const pmix_proc_t *proc, const pmix_info_t info[], size_t info_count,
                              pmix_modex_cbfunc_t done, void *context) {
	return startFetch((pmix_proc_t *)proc, done, context);
}

static pmix_status_t on_spawn(const pmix_proc_t *proc, const pmix_info_t info[], size_t info_count,
                              const pmix_app_t apps[], size_t count, pmix_spawn_cbfunc_t done, void *context) {
	startSpawn((pmix_proc_t *)proc, (pmix_app_t *)apps, count, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_publish(const pmix_proc_t *proc, const pmix_info_t info[], size_t count, pmix_op_cbfunc_t done,
                                void *context) {
	return startPublish((pmix_proc_t *)proc, (pmix_info_t *)info, count, done, context);
}

// MPI looks up one name at a time.
static pmix_status_t on_lookup(const pmix_proc_t *proc, char **keys, const pmix_info_t info[], size_t count,
                               pmix_lookup_cbfunc_t done, void *context) {
	if (!keys || !keys[0] || keys[1]) {
		return PMIX_ERR_NOT_SUPPORTED;
	}
	startLookup(keys[0], (pmix_info_t *)info, count, done, context);
	return PMIX_SUCCESS;
}

// No keys would mean all that the rank has published, which MPI never asks for.
static pmix_status_t on_unpublish(const pmix_proc_t *proc, char **keys, const pmix_info_t info[], size_t count,
                                  pmix_op_cbfunc_t done, void *context) {
	if (!keys) {
		return PMIX_ERR_NOT_SUPPORTED;
	}
	startUnpublish(keys, done, context);
	return PMIX_SUCCESS;
}

// The library keeps a rank's list of files to remove only if this callback exists.
static pmix_status_t on_job_control(const pmix_proc_t *proc, const pmix_proc_t targets[], size_t count, const pmix_info_t info[],
                                    size_t info_count, pmix_info_cbfunc_t done, void *context) {
	return PMIX_ERR_NOT_SUPPORTED;
}

// Open MPI 5 sends its error messages here in place of printing them.
static void on_log(const pmix_proc_t *proc, const pmix_info_t data[], size_t count, const pmix_info_t info[], size_t info_count,
                   pmix_op_cbfunc_t done, void *context) {
	for (size_t i = 0; i < count; i++) {
		if (data[i].value.type == PMIX_STRING && data[i].value.data.string) {
			showMessage(data[i].value.data.string);
		}
	}
	finishLater(done, context);
}

// A client has gone without PMIx_Finalize. The library lists those that follow within a second in info,
// but they are likely its victims.
static void on_lost(size_t handler, pmix_status_t status, const pmix_proc_t *source, pmix_info_t info[],
                    size_t info_count, pmix_info_t results[], size_t result_count,
                    pmix_event_notification_cbfunc_fn_t done, void *context) {
	reportEvent(EVENT_LOST, (pmix_proc_t *)source, 0, NULL, NULL);
	done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

pmix_status_t start_server(pmix_data_array_t *info) {
	static pmix_server_module_t callbacks = {
		.client_connected = on_connect,
		.client_finalized = on_finalize,
		.abort = on_abort,
		.fence_nb = on_fence,
		.connect = on_barrier,
		.disconnect = on_barrier,
		.group = on_group,
		.direct_modex = on_fetch,
		.spawn = on_spawn,
		.publish = on_publish,
		.lookup = on_lookup,
		.unpublish = on_unpublish,
		.log = on_log,
		.job_control = on_job_control,
	};
	pmix_status_t status = PMIx_server_init(&callbacks, info->array, info->size);
	pmix_status_t lost = PMIX_ERR_LOST_CONNECTION;
	if (status == PMIX_SUCCESS) {
		status = PMIx_Register_event_handler(&lost, 1, NULL, 0, on_lost, NULL, NULL);
	}
	return status < 0 ? status : PMIX_SUCCESS; // else it is the handler's number
}

// Without a callback the library's calls block, and succeed with either code.
static pmix_status_t settled(pmix_status_t status) { return status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status; }

pmix_status_t register_job(const char *nspace, int local_ranks, pmix_data_array_t *info) {
	pmix_nspace_t name = {0};
	snprintf(name, sizeof name, "%s", nspace);
	return settled(PMIx_server_register_nspace(name, local_ranks, info->array, info->size, NULL, NULL));
}

static pmix_proc_t process(const char *nspace, pmix_rank_t rank) {
	pmix_proc_t proc = {.rank = rank};
	snprintf(proc.nspace, sizeof proc.nspace, "%s", nspace);
	return proc;
}

pmix_status_t register_rank(const char *nspace, pmix_rank_t rank) {
	pmix_proc_t proc = process(nspace, rank);
	return settled(PMIx_server_register_client(&proc, geteuid(), getegid(), NULL, NULL, NULL));
}

pmix_status_t rank_variables(const char *nspace, pmix_rank_t rank, char ***variables) {
	pmix_proc_t proc = process(nspace, rank);
	return PMIx_server_setup_fork(&proc, variables);
}

pmix_status_t locate_cpus(const char *cpus, char **locality) {
	pmix_cpuset_t set = {0}; // made once for each rank, and never freed
	pmix_status_t status = PMIx_Parse_cpuset_string(cpus, &set);
	return status == PMIX_SUCCESS ? PMIx_server_generate_locality_string(&set, locality) : status;
}

static void on_addresses(pmix_status_t status, char *data, size_t size, void *handle) {
	addressesFound((uintptr_t)handle, status, data, size);
}

pmix_status_t request_addresses(const char *nspace, pmix_rank_t rank, uintptr_t handle) {
	pmix_proc_t proc = process(nspace, rank);
	return PMIx_server_dmodex_request(&proc, on_addresses, (void *)handle);
}

pmix_byte_object_t bytes_of(const pmix_value_t *value) {
	if (value->type == PMIX_STRING && value->data.string) {
		return (pmix_byte_object_t){value->data.string, strlen(value->data.string)};
	}
	return value->type == PMIX_BYTE_OBJECT ? value->data.bo : (pmix_byte_object_t){0};
}

int number_of(const pmix_value_t *value) {
	return value->type == PMIX_INT ? value->data.integer : value->type == PMIX_PERSIST ? value->data.persist : 0;
}

void finish_event(pmix_op_cbfunc_t done, void *context, pmix_status_t status) {
	if (done) {
		done(status, context);
	}
}

void finish_fence(pmix_modex_cbfunc_t done, void *context, pmix_status_t status, void *data, size_t size) {
	done(status, data, size, context, free, data);
}

// group is what the library reads after finish_group has returned.
struct group {
	pmix_info_t info[3];
	pmix_data_array_t members;
};

// The library takes the data out of the attribute if it reads it.
static void release_group(void *group) {
	free(((struct group *)group)->info[2].value.data.bo.bytes);
	free(group);
}

void finish_group(pmix_info_cbfunc_t done, void *context, pmix_status_t status, size_t id, const pmix_proc_t members[],
                  size_t count, void *data, size_t size) {
	struct group *group = malloc(sizeof *group);
	if (!group) {
		free(data);
		done(PMIX_ERR_NOMEM, NULL, 0, context, NULL, NULL);
		return;
	}
	*group = (struct group){
		.members = {.type = PMIX_PROC, .size = count, .array = (void *)members},
		.info = {
			{.key = PMIX_GROUP_CONTEXT_ID, .value = {PMIX_SIZE, .data.size = id}},
			{.key = PMIX_GROUP_MEMBERSHIP, .value = {PMIX_DATA_ARRAY, .data.darray = &group->members}},
			{.key = PMIX_GROUP_ENDPT_DATA, .value = {PMIX_BYTE_OBJECT, .data.bo = {data, size}}},
		},
	};
	done(status, group->info, size ? 3 : 2, context, release_group, group);
}

void finish_spawn(pmix_spawn_cbfunc_t done, void *context, pmix_status_t status, const char *nspace) {
	done(status, process(nspace, 0).nspace, context);
}

void finish_lookup(pmix_lookup_cbfunc_t done, void *context, pmix_status_t status, const char *key, const char *nspace,
                   pmix_rank_t rank, char *value, size_t size, bool binary) {
	pmix_pdata_t found = {.proc = process(nspace, rank), .value = {PMIX_STRING, .data.string = value}};
	snprintf(found.key, sizeof found.key, "%s", key);
	if (binary) {
		found.value = (pmix_value_t){PMIX_BYTE_OBJECT, .data.bo = {value, size}};
	}
	done(status, &found, status == PMIX_SUCCESS, context);
}
