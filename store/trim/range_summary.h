/* Sums up the ranges of a batch whose detail is being removed, so that a late rank's cause can
 * still be named. Not thread-safe.
 *
 * Each process's time is cut into periods where its steps begin and end. Short steps share a
 * period, which bounds the size. A period gets a RANGE_SUMMARY (step_name.h) for each of the names
 * with the most time. Calls with the same arguments, such as those of one module path, get a
 * summary of their own if they take a large enough share. */
#ifndef STORE_TRIM_RANGE_SUMMARY_H
#define STORE_TRIM_RANGE_SUMMARY_H

#include "base/array.h"
#include "base/map.h"
#include "store/columns.h"

/* Calls of one range, by one process. `name` and `args` are ids in the batch's names. The name is 0
 * for the time in messages. */
struct range_sum {
    uint32_t process, period;
    uint32_t name, args;
    int64_t start_ns, end_ns, busy_ns, calls;
};

struct period_cut {
    uint32_t process;
    int64_t time_ns;
};

/* All zeroes is empty. */
struct range_summary {
    ARRAY(struct range_sum) sums;
    ARRAY(struct period_cut) cuts;
    struct map places;   /* maps the key of a sum to its index plus one */
    struct map stepping; /* the set of ids of the processes that have had a step or a collective */
};

void range_summary_free(struct range_summary *summary);

/* Whether summaries stand for such an event once it is removed. */
bool range_summary_covers(const struct event *event, const char *name);

/* Call it for every row of the batch. `process` is a position in `processes`, the batch's list.
 * This and the next return false when out of memory. */
bool range_summary_add(struct range_summary *summary, Ct__Process *const *processes,
                       uint32_t process, const struct event *event, const char *name);

/* Adds the summaries to `out`, ready for the next batch. A process that has had neither a step nor
 * a collective, such as a loader worker, gets none. `names` is the table of the added events. With
 * `counts_rows`, the new rows are counted in `processes`. */
bool range_summary_write(struct range_summary *summary, Ct__Process *const *processes,
                         bool counts_rows, struct string_table *names, struct columns_writer *out);

/* Returns the summary of `sum`. `summary_name` is the id of RANGE_SUMMARY. */
struct event range_summary_event(const struct range_sum *sum, uint32_t summary_name);

/* Returns the sum of a single range. */
struct range_sum range_summary_of(uint32_t process, const struct event *event);

#endif
