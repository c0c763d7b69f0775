/* The analysis behind `collector hang`. It finds the MPI and NCCL operations that are stuck when a
 * trace ends, which ranks wait in each, which ranks are missing, and the root cause. model.h
 * describes the method. */
#ifndef ANALYSIS_HANG_HANG_H
#define ANALYSIS_HANG_HANG_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct hang_request {
    int64_t after_ns; /* a call hangs after this long without progress */
};

extern const struct analysis hang_analysis;

/* Appends the hangs for the top of a text report, or nothing if there are none. `answer` is the
 * parsed JSON of the whole report. */
void hang_add_brief_text(const struct json_value *answer, struct buffer *out);

/* Appends the text of `collector hang`: the verdict, the first failure, what each rank is doing,
 * and how far each has come on each communicator. */
void hang_add_text(const struct json_value *answer, struct buffer *out);

#endif
