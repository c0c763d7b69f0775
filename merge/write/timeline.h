/* Writes a timeline. It takes the events in any order, sorts them within the memory budget, lays
 * them out on lanes, and passes them to the writer of each format that is wanted. */
#ifndef MERGE_WRITE_TIMELINE_H
#define MERGE_WRITE_TIMELINE_H

#include "merge/selection.h"
#include "merge/timeline_format.h"
#include "merge/write/distributed.h"
#include "merge/write/exports.h"
#include "merge/write/size_limit.h"

/* A link's bandwidth over time, in equal steps from time 0. */
struct rate_counter {
    char *name;
    int64_t step_ns;
    size_t steps;
    double *bytes_per_s;
};

struct timeline;

/* Borrows the trace, and adds a name to it. It may use `percent` of the budget. Returns NULL when
 * out of memory. */
struct timeline *timeline_create(struct trace *trace, const struct sort_budget *budget,
                                 int percent);
void timeline_destroy(struct timeline *timeline);

/* For a distributed merge, before any event is added: keeps only this process's share of the
 * selected ranks. Every process must be given all events, and must write exactly once, to a JSON
 * file and nothing else. The leader's file gets the whole timeline. */
void timeline_share(struct timeline *timeline, struct distributed *team,
                    const struct selection *selection);

/* Adds an event, in any order. `arrows` may be NULL. */
int timeline_add(struct timeline *timeline, const struct event *event, const struct arrows *arrows,
                 struct error *err);

/* What a timeline holds besides its events. */
struct timeline_extras {
    const char *header; /* the JSON object that becomes the top-level key "clustertrace" */
    const struct rate_counter *counters;
    size_t counter_count;
    struct match_totals totals;
};

/* Call this after the last event. Matching has used the arrow ids up to last_arrow. */
int timeline_finish(struct timeline *timeline, uint64_t last_arrow, struct error *err);

/* After that: lets a size limit count the events. */
int timeline_count_levels(struct timeline *timeline, struct size_limit *limit, struct error *err);

/* The options and results of writing the timeline once. */
struct timeline_pass {
    const char *path; /* its extension decides the format; may be NULL if there are exports */
    const struct exports *exports;
    struct size_limit *limit; /* NULL to keep everything */
    int level;
    int64_t trial_bytes; /* if not 0, the file is only measured, and exceeding this gives -EFBIG */

    /* Results, for the timeline's own file. */
    int64_t file_bytes, text_bytes, entries;
};

/* Writes the timeline. It may be called any number of times after timeline_finish(). */
int timeline_write(struct timeline *timeline, struct timeline_pass *pass,
                   const struct timeline_extras *extras, struct error *err);

#endif
