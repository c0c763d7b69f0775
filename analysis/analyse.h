/* The one path from any input to the report, and if wanted to a timeline: read, match, sweep. */
#ifndef ANALYSIS_ANALYSE_H
#define ANALYSIS_ANALYSE_H

#include "analysis/report/analysis.h"
#include "merge/input/input.h"
#include "merge/write/distributed.h"
#include "merge/write/exports.h"

#define ANALYSE_DEFAULT_MEMORY_BYTES (INT64_C(160) << 20)
#define ANALYSE_DEFAULT_SLOW_FRACTION 0.2

#define ANALYSE_MAX_ANALYSES 5

/* An analysis to run, and the options for its create(). */
struct analysis_choice {
    const struct analysis *analysis;
    const void *options;
};

struct analysis_request {
    struct input_request input;
    int64_t memory_bytes; /* for sorting */
    double slow_fraction;
    const char *timeline; /* the file to write, or NULL */
    struct exports exports;
    struct distributed *team; /* NULL, or those who share the writing of a whole JSON timeline */

    struct analysis_choice analyses[ANALYSE_MAX_ANALYSES]; /* unused entries are zero */
    bool brief;                                            /* see struct analysis_context */

    /* Other files that the command reads, or NULL. Only kept so that no output replaces them. */
    struct {
        const char *baseline;
    } traffic;
    struct {
        const char *against;
    } top;
};

/* Fills in an empty report. Free it even if this fails. */
int analyse(const struct analysis_request *request, struct report *report, struct error *err);

#endif
