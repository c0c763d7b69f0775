/* The single pass from any input to a report, and optionally to a timeline.
 *
 * analyse() reads every event once, matches the two ends of each transfer, computes the totals of
 * ranks, links and collectives, and runs the chosen analyses along the way. Whatever exceeds the
 * memory budget is sorted on disk. It sets process-wide state (the progress line and the number of
 * worker threads), so only one call may run at a time. */
#ifndef ANALYSIS_ANALYSE_H
#define ANALYSIS_ANALYSE_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"
#include "merge/input/input.h"
#include "merge/write/distributed.h"
#include "merge/write/exports.h"

#define ANALYSE_DEFAULT_MEMORY_BYTES (INT64_C(160) << 20)
#define ANALYSE_DEFAULT_SLOW_FRACTION 0.2

/* One analysis of a command. */
struct analysis_entry {
    const struct analysis *analysis;
    size_t options_offset; /* where its own options lie within the request's `options` */

    /* Appends its part of the parsed JSON result as text for a terminal. May be NULL. */
    void (*add_text)(const struct json_value *result, struct buffer *out);
};

struct analysis_request {
    struct input_request input;
    int64_t memory_bytes; /* the sort budget */
    double slow_fraction; /* a link is slow below this fraction of the typical rate */
    const char *timeline; /* the file to write, or NULL */
    struct exports exports;
    struct distributed *team; /* the processes that write one JSON timeline together, or NULL */

    const struct analysis_entry *analyses; /* ends with a zeroed entry; NULL for none */
    const void *options;                   /* NULL gives every analysis its defaults */
    bool brief;                            /* see struct analysis_context */

    /* Other files that the command reads, or NULL. Only kept so that no output replaces them. */
    const char *baseline, *against;
};

/* Fills in `report`, which must be all zeroes. Free it with report_free() even if this fails. */
int analyse(const struct analysis_request *request, struct report *report, struct error *err);

#endif
