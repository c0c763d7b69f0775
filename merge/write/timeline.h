/* Sorts the events, lays them out on lanes, and writes that in each format that is wanted. */
#ifndef MERGE_WRITE_TIMELINE_H
#define MERGE_WRITE_TIMELINE_H

#include "merge/match/match.h"
#include "merge/selection.h"
#include "merge/timeline_format.h"
#include "merge/write/distributed.h"
#include "merge/write/exports.h"
#include "merge/write/size_limit.h"

/* A rate in equal steps of time, from time 0. */
struct counter {
    char *name;
    int64_t step_ns;
    size_t steps;
    double *bytes_per_s;
};

struct timeline;

/* Borrows the trace, and adds a name to it. NULL when out of memory. */
struct timeline *timeline_create(struct trace *trace, const struct sort_budget *budget,
                                 int percent);
void timeline_destroy(struct timeline *timeline);

/* Before any event: keeps only this process's run of the selected ranks. Every process must be
 * given all events, and make one pass, for a JSON file and nothing else. The leader's has the
 * whole. */
void timeline_share(struct timeline *timeline, struct distributed *team,
                    const struct selection *selection);

/* In any order. `arrows` may be NULL. */
int timeline_add(struct timeline *timeline, const struct event *event, const struct arrows *arrows,
                 struct error *err);

/* What a timeline has beside its events. */
struct timeline_extras {
    const char *header; /* the JSON object that becomes the top-level key "clustertrace" */
    const struct counter *counters;
    size_t counter_count;
    struct match_totals totals;
};

/* Ends the adding. The matcher has used the ids up to last_arrow. */
int timeline_finish(struct timeline *timeline, uint64_t last_arrow, struct error *err);

/* After that: shows the events to a reducer. */
int timeline_survey(struct timeline *timeline, struct size_limit *reducer, struct error *err);

struct timeline_pass {
    const char *path; /* the format follows it; may be NULL if there are exports */
    const struct exports *exports;
    struct size_limit *reducer; /* NULL to keep everything */
    int level;
    int64_t trial_bytes; /* unless 0, the file is only measured, and past this that is -EFBIG */

    /* Results, for the timeline's file. */
    int64_t file_bytes, text_bytes, entries;
};

/* After timeline_finish(), any number of times. */
int timeline_write(struct timeline *timeline, struct timeline_pass *pass,
                   const struct timeline_extras *extras, struct error *err);

#endif
