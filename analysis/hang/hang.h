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

/* Both fill in the report's `hang`, so they must come before the analyses that read it. The second
 * adds nothing to the JSON. */
extern const struct analysis hang_analysis, hang_summary_analysis;

/* Whether some rank is still running or ended badly, according to gpuagent. Otherwise the only hang
 * that the trace could show is an NCCL collective that the job aborted and survived. */
bool hang_is_conceivable(const struct trace *trace);

/* Appends the hangs for the top of a text report, or nothing if there are none. `answer` is the
 * parsed JSON of the whole report. */
void hang_add_brief_text(const struct json_value *answer, struct buffer *out);

/* Appends the text of `collector hang`: the verdict, the first failure, what each rank is doing,
 * and how far each has come on each communicator. */
void hang_add_text(const struct json_value *answer, struct buffer *out);

#endif
