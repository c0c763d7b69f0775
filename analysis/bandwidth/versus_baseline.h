/* Compares the rate of each link and collective with --baseline. */
#ifndef ANALYSIS_BANDWIDTH_VERSUS_BASELINE_H
#define ANALYSIS_BANDWIDTH_VERSUS_BASELINE_H

#include "analysis/bandwidth/baseline.h"
#include "analysis/report/report.h"

/* Appends the object "baseline" and the table "achieved" to the result. `source` is the option's
 * value. */
void versus_baseline_write(const struct baseline *baseline, const char *source,
                           struct report *report);

#endif
