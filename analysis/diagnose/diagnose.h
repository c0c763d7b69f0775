/* The analyses behind `collector steps`, `stragglers`, `advise` and `predict`. Each builds the
 * model of steps/model.h during the pass over the trace, and then adds its own tables to the
 * report. */
#ifndef ANALYSIS_DIAGNOSE_DIAGNOSE_H
#define ANALYSIS_DIAGNOSE_DIAGNOSE_H

#include "analysis/report/analysis.h"

/* The options of these analyses. NULL and 0 mean that an option was not given. */
struct diagnose_request {
    const char *step; /* the name of the range that marks a step */

    /* The rest are for predict. */
    const char *mend;             /* what to fix: "stragglers", "links", "all", or ranks */
    const char *link;             /* a host, or two hosts separated by a comma */
    double link_speed, gpu_speed; /* factors */
    int64_t scale_to;             /* a number of ranks */
    int exchange;                 /* enum exchange_kind */
    double peak_tflops;
    const char *baseline; /* for baseline_read() */
};

/* diagnose_analysis is for `collector report`: the main tables of steps, stragglers and advise. */
extern const struct analysis steps_analysis, stragglers_analysis, advise_analysis, predict_analysis,
    diagnose_analysis;

#endif
