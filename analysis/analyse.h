/* The one path from any input to the report, and if wanted to a timeline: read, match, sweep. */
#ifndef ANALYSIS_ANALYSE_H
#define ANALYSIS_ANALYSE_H

#include "analysis/bandwidth/bandwidth.h"
#include "analysis/diagnose/diagnose.h"
#include "analysis/memory/memory.h"
#include "analysis/top/top.h"
#include "merge/input/input.h"
#include "merge/write/distributed.h"
#include "merge/write/exports.h"

#define ANALYSE_DEFAULT_MEMORY_BYTES (INT64_C(160) << 20)
#define ANALYSE_DEFAULT_SLOW_FRACTION 0.2

#define ANALYSE_MAX_QUESTIONS 5

struct analysis_request {
    struct input_request input;
    int64_t memory_bytes; /* for sorting */
    double slow_fraction;
    const char *timeline; /* the file to write, or NULL */
    struct exports exports;
    struct distributed *team; /* NULL, or those who share the writing of a whole JSON timeline */

    const struct question *questions[ANALYSE_MAX_QUESTIONS]; /* or NULL */
    bool brief; /* they are part of the whole report, so each gives only its main tables */
    struct diagnose_request pace;
    struct bandwidth_request traffic;
    struct top_request top;
    struct memory_request memory;
    int64_t hang_after_ns; /* 0 for the default */
};

/* Fills in an empty report. Free it even if this fails. */
int analyse(const struct analysis_request *request, struct report *report, struct error *err);

#endif
