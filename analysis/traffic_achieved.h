/* The share of a baseline that each link and collective achieved. */
#ifndef ANALYSIS_TRAFFIC_ACHIEVED_H
#define ANALYSIS_TRAFFIC_ACHIEVED_H

#include "analysis/baseline.h"
#include "analysis/report.h"

/* Adds "baseline" and "achieved" to the answer. */
void traffic_achieved_answer(const struct baseline *baseline, const char *source,
                             struct report *report);

#endif
