/* Maps ranks to hosts as the user gives them with --hosts and --ranks-per-host. */
#ifndef MERGE_REPAIR_HOST_LIST_H
#define MERGE_REPAIR_HOST_LIST_H

#include "merge/repair/host_file.h"
#include "merge/trace.h"

/* All zeroes is empty. */
struct host_list {
    struct host_file file;
    uint32_t *name_by_rank; /* NULL without --hosts */
    int64_t ranks_per_host;
    char numbered[32]; /* for a generated name, such as "host3" */
};

/* Assigns a host to every rank of the trace, and adds a warning to the trace if that took a guess.
 * `given` is the value of --hosts: a list, a file's path or NULL. ranks_per_host may be 0. Free the
 * list even after a failure. */
int host_list_read(struct host_list *list, const char *given, int64_t ranks_per_host,
                   struct trace *trace, struct error *err);
void host_list_free(struct host_list *list);

/* Returns a rank's host, or NULL if neither option was given. Valid until the next call. */
const char *host_list_at(struct host_list *list, int64_t rank);

#endif
