/* Fits each link's latency and bandwidth, and makes time series of the slow and the busiest links.
 * Both come from one reading of the samples that links.h has sorted by link and time. */
#ifndef ANALYSIS_BANDWIDTH_LINK_SERIES_H
#define ANALYSIS_BANDWIDTH_LINK_SERIES_H

#include "analysis/bandwidth/time_series.h"

#define LINK_SERIES_MAX 16

/* All zeroes is empty. */
struct link_series {
    const struct link *links[LINK_SERIES_MAX]; /* borrowed from the report */
    struct bandwidth_series series[LINK_SERIES_MAX];
    size_t count;
};

/* Appends the table "link_fits" to the result, and fills in `series`. The report's links must be
 * complete. */
int link_series_fit(struct link_series *series, struct links *links, struct report *report,
                    struct error *err);

/* After that: appends each link's rows to the open table "traffic_over_time". */
void link_series_write(const struct link_series *series, struct report *report);

#endif
