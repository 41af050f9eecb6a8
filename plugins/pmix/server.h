// What Go needs of OpenPMIx beyond plain calls: the library's callbacks, its
// macros, and calls through function pointers.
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

void finish_event(pmix_op_cbfunc_t done, void *context, pmix_status_t status);
// finish_fence takes over data, which comes from malloc.
void finish_fence(pmix_modex_cbfunc_t done, void *context, pmix_status_t status, void *data, size_t size);
