/* The one path from any input to the report, and if wanted to a timeline: read, match, sweep. */
#ifndef ANALYSIS_ANALYSE_H
#define ANALYSIS_ANALYSE_H

#include "analysis/memory.h"
#include "analysis/pace/pace.h"
#include "analysis/top.h"
#include "analysis/traffic.h"
#include "merge/read/input.h"
#include "merge/write/exports.h"
#include "merge/write/team.h"

#define ANALYSE_DEFAULT_MEMORY_BYTES (INT64_C(160) << 20)
#define ANALYSE_DEFAULT_SLOW_FRACTION 0.2

#define ANALYSE_MAX_QUESTIONS 5

struct analysis_request {
    struct input_request input;
    int64_t memory_bytes; /* for sorting */
    double slow_fraction;
    const char *timeline; /* the file to write, or NULL */
    struct exports exports;
    struct team *team; /* NULL, or those who share the writing of a whole JSON timeline */

    const struct question *questions[ANALYSE_MAX_QUESTIONS]; /* or NULL */
    bool brief; /* they are part of the whole report, so each gives only its main tables */
    struct pace_request pace;
    struct traffic_request traffic;
    struct top_request top;
    struct memory_request memory;
    int64_t hang_after_ns; /* 0 for the default */
};

/* Fills in an empty report. Free it even if this fails. */
int analyse(const struct analysis_request *request, struct report *report, struct error *err);

#endif
