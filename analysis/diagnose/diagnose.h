/* The analysis behind steps, stragglers, advise and predict: what sets the job's pace. */
#ifndef ANALYSIS_DIAGNOSE_DIAGNOSE_H
#define ANALYSIS_DIAGNOSE_DIAGNOSE_H

#include "analysis/report/analysis.h"

/* NULL and 0 stand for what was not asked. */
struct diagnose_request {
    const char *step; /* the name of the range that is a step */

    const char *mend; /* "stragglers", "links", "all", or ranks */
    const char *link; /* a host, or two with a comma between */
    double link_speed, gpu_speed;
    int64_t scale_to;
    int exchange; /* enum exchange */
    double peak_tflops;
    const char *baseline; /* for baseline_read() */
};

/* The last gives the main tables of the first three. */
extern const struct analysis steps_analysis, stragglers_analysis, advise_analysis, predict_analysis,
    diagnose_analysis;

#endif
