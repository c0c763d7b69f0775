/* Traffic over the run's time, in a fixed number of equal bins. */
#ifndef ANALYSIS_BANDWIDTH_TIME_SERIES_H
#define ANALYSIS_BANDWIDTH_TIME_SERIES_H

#include "analysis/links/links.h"

#define SERIES_BINS 50

/* All zeroes is empty. */
struct bandwidth_series {
    int64_t bytes[SERIES_BINS];

    /* Only for a link: the bytes and time of the transfers that measure its speed. */
    int64_t timed_bytes[SERIES_BINS], timed_ns[SERIES_BINS];
};

/* Spreads an amount evenly over the bins from start_ns to end_ns, losing none to rounding. */
void bandwidth_series_add(int64_t bins[SERIES_BINS], const struct trace *trace, int64_t amount,
                          int64_t start_ns, int64_t end_ns);

/* Appends a row for each bin to the result's open table. `link` may be NULL. */
void bandwidth_series_write(const struct bandwidth_series *series, const char *kind,
                            const struct link *link, struct report *report);

#endif
