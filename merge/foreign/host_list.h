/* The hosts that the user gives for a job's ranks. */
#ifndef MERGE_FOREIGN_HOST_LIST_H
#define MERGE_FOREIGN_HOST_LIST_H

#include "base/names.h"

/* All zeroes is empty. */
struct host_list {
    struct names names;
    ARRAY(uint32_t) slots; /* each for ranks_per_slot ranks */
    int64_t ranks_per_slot;
    char numbered[32];
};

/* `given` is NULL, or names with commas between, or a file with a name on each line. A name may be
 * followed by ":N" or "slots=N". ranks_per_host may be 0. Free the list even if this fails. */
int host_list_read(struct host_list *list, const char *given, int64_t ranks_per_host, int64_t ranks,
                   struct error *err);
void host_list_free(struct host_list *list);

/* NULL if the user said nothing. Valid until the next call. */
const char *host_list_at(struct host_list *list, int64_t rank);

#endif
