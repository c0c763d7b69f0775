/* The hosts that the user gives for a job's ranks, with --hosts and --ranks-per-host. */
#ifndef MERGE_REPAIR_HOST_LIST_H
#define MERGE_REPAIR_HOST_LIST_H

#include "merge/repair/host_file.h"
#include "merge/trace.h"

/* All zeroes is empty. */
struct host_list {
    struct host_file file;
    uint32_t *name_by_rank; /* NULL without --hosts */
    int64_t ranks_per_host;
    char numbered[32];
};

/* Places all the ranks of the trace, which gets a note if that took a guess. `given` is NULL, a
 * list or the name of a file, and ranks_per_host may be 0. Free the list even if this fails. */
int host_list_read(struct host_list *list, const char *given, int64_t ranks_per_host,
                   struct trace *trace, struct error *err);
void host_list_free(struct host_list *list);

/* NULL if the user said nothing. Valid until the next call. */
const char *host_list_at(struct host_list *list, int64_t rank);

#endif
