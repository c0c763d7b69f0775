/* Narrows any input to some of its time, steps, ranks and categories. */
#ifndef MERGE_SELECTION_H
#define MERGE_SELECTION_H

#include "merge/trace.h"

/* All zeroes selects everything. */
struct selection {
    int64_t from_ns, to_ns;    /* from the trace's start; to_ns is 0 for its end */
    const char *steps, *ranks; /* such as "0-3,8" or "5:"; or NULL */
    const char *categories, *skipped_categories; /* with commas between; or NULL */
};

struct event_source {
    int (*read)(void *context, const struct event_sink *sink, struct error *err);
    void *context;
};

static inline bool selection_is_partial(const struct selection *selection)
{
    return selection->from_ns || selection->to_ns || selection->steps || selection->ranks ||
           selection->categories || selection->skipped_categories;
}

/* Fails if an option is malformed. */
int selection_check(const struct selection *selection, struct error *err);

/* Passes on what is selected, and fails if that is nothing. With a choice of time or steps, the
 * trace's times then count from the first event that is left. */
int selection_apply(const struct selection *selection, struct trace *trace,
                    const struct sort_budget *budget, const struct event_source *source,
                    const struct event_sink *sink, struct error *err);

bool selection_has_rank(const struct selection *selection, size_t rank);

#endif
