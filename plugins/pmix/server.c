//go:build pmix

#include <stdio.h>
#include <unistd.h>

#include "_cgo_export.h"

static pmix_status_t on_connect(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_INIT, proc->rank, 0, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_finalize(const pmix_proc_t *proc, void *object, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_FINALIZE, proc->rank, 0, done, context);
	return PMIX_SUCCESS;
}

// As with mpirun, an abort of any communicator ends the whole job.
static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int code, const char message[], pmix_proc_t victims[],
                              size_t count, pmix_op_cbfunc_t done, void *context) {
	reportEvent(EVENT_ABORT, proc->rank, code, done, context);
	return PMIX_SUCCESS;
}

static pmix_status_t on_fence(const pmix_proc_t members[], size_t count, const pmix_info_t info[], size_t info_count, char *data,
                              size_t size, pmix_modex_cbfunc_t done, void *context) {
	startFence((pmix_proc_t *)members, count, data, size, done, context);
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
	reportEvent(EVENT_LOST, source->rank, 0, NULL, NULL);
	done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, context);
}

pmix_status_t start_server(pmix_data_array_t *info) {
	static pmix_server_module_t callbacks = {
		.client_connected = on_connect,
		.client_finalized = on_finalize,
		.abort = on_abort,
		.fence_nb = on_fence,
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

void finish_event(pmix_op_cbfunc_t done, void *context, pmix_status_t status) {
	if (done) {
		done(status, context);
	}
}

void finish_fence(pmix_modex_cbfunc_t done, void *context, pmix_status_t status, void *data, size_t size) {
	done(status, data, size, context, free, data);
}
