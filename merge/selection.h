/* Filters the events of any input by time, step, rank and category, as the options --from, --to,
 * --steps, --ranks and the lists of categories ask.
 *
 * Ranks and categories are filtered as events stream past. Time and steps are known only once all
 * events have been seen, so those selections first hold the events in an external sort. */
#ifndef MERGE_SELECTION_H
#define MERGE_SELECTION_H

#include "merge/trace.h"

/* All zeroes selects everything. */
struct selection {
    int64_t from_ns, to_ns;    /* from the trace's start; to_ns is 0 for no limit */
    const char *steps, *ranks; /* such as "0-3,8" or "5:"; or NULL */
    const char *categories, *skipped_categories; /* comma-separated; or NULL */
};

/* An input: read() passes all its events to the sink, and returns 0 or a negative errno. */
struct event_source {
    int (*read)(void *context, const struct event_sink *sink, struct error *err);
    void *context;
};

/* Whether the selection can leave anything out. */
static inline bool selection_is_partial(const struct selection *selection)
{
    return selection->from_ns || selection->to_ns || selection->steps || selection->ranks ||
           selection->categories || selection->skipped_categories;
}

/* Validates the options. Returns -EINVAL if one is malformed. */
int selection_check(const struct selection *selection, struct error *err);

/* Reads the source, and passes the selected events to the sink. Returns -ENOENT if nothing is
 * selected. Ranks that are not selected become `left_out` in the trace. With a selection of time or
 * steps, the trace's time 0 moves to the first selected event. */
int selection_apply(const struct selection *selection, struct trace *trace,
                    const struct sort_budget *budget, const struct event_source *source,
                    const struct event_sink *sink, struct error *err);

bool selection_has_rank(const struct selection *selection, size_t rank);

#endif
