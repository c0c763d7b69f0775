/* The share of a baseline that each link and collective achieved. */
#ifndef ANALYSIS_BANDWIDTH_VERSUS_BASELINE_H
#define ANALYSIS_BANDWIDTH_VERSUS_BASELINE_H

#include "analysis/bandwidth/baseline.h"
#include "analysis/report/report.h"

/* Adds "baseline" and "achieved" to the answer. */
void versus_baseline_answer(const struct baseline *baseline, const char *source,
                            struct report *report);

#endif
