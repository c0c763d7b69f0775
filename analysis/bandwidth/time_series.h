/* An amount over the run's time, in equal steps. */
#ifndef ANALYSIS_BANDWIDTH_TIME_SERIES_H
#define ANALYSIS_BANDWIDTH_TIME_SERIES_H

#include "analysis/report/report.h"

#define TRAFFIC_STEPS 50

/* All zeroes is empty. */
struct bandwidth_series {
    int64_t steps[TRAFFIC_STEPS];
};

/* Spreads the amount evenly over the time, and loses none of it to rounding. */
void bandwidth_series_add(struct bandwidth_series *course, const struct trace *trace,
                          int64_t amount, int64_t start_ns, int64_t end_ns);

struct traffic_series {
    const char *kind, *src, *dst;
    const struct bandwidth_series *bytes;
    const struct bandwidth_series *timed_bytes, *timed_ns; /* only for a link */
};

/* Adds a row for each step to the table at hand. */
void bandwidth_series_answer(const struct traffic_series *series, struct report *report);

#endif
