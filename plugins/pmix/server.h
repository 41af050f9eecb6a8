// What Go needs of OpenPMIx beyond plain calls: the library's callbacks, its
// macros and unions, and calls through function pointers.
#pragma once

#include <pmix.h>
#include <pmix_server.h>
#include <stdlib.h>

enum { EVENT_INIT, EVENT_FINALIZE, EVENT_ABORT, EVENT_LOST };

pmix_status_t start_server(pmix_data_array_t *info);
pmix_status_t register_job(const char *nspace, int local_ranks, pmix_data_array_t *info);
pmix_status_t register_rank(const char *nspace, pmix_rank_t rank);
// rank_variables returns in *variables a list that ends in NULL.
pmix_status_t rank_variables(const char *nspace, pmix_rank_t rank, char ***variables);
// locate_cpus returns in *locality a string from malloc, or leaves it as it is.
pmix_status_t locate_cpus(const char *cpus, char **locality);
// request_addresses has the library call addressesFound with the handle.
pmix_status_t request_addresses(const char *nspace, pmix_rank_t rank, uintptr_t handle);

// bytes_of returns a string or byte object, and nothing of any other type.
pmix_byte_object_t bytes_of(const pmix_value_t *value);
// number_of returns an int or a persistence, and 0 for any other type.
int number_of(const pmix_value_t *value);

void finish_event(pmix_op_cbfunc_t done, void *context, pmix_status_t status);
// finish_fence and finish_group take over data, which comes from malloc.
void finish_fence(pmix_modex_cbfunc_t done, void *context, pmix_status_t status, void *data, size_t size);
void finish_group(pmix_info_cbfunc_t done, void *context, pmix_status_t status, size_t id, const pmix_proc_t members[],
                  size_t count, void *data, size_t size);
void finish_spawn(pmix_spawn_cbfunc_t done, void *context, pmix_status_t status, const char *nspace);
// finish_lookup needs a NUL after the value, unless that is binary.
void finish_lookup(pmix_lookup_cbfunc_t done, void *context, pmix_status_t status, const char *key, const char *nspace,
                   pmix_rank_t rank, char *value, size_t size, bool binary);
