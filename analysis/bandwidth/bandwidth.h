/* The `bandwidth` analysis. It adds these tables to the report's links and collectives:
 *
 * - slow_places: the hosts and pairs that explain the slow links (slow_table.h)
 * - message_sizes: each kind of traffic by size (by_size.h)
 * - link_fits: each link's latency and bandwidth (link_series.h)
 * - traffic_over_time: time series of each kind, and of the main links
 * - input_waits: which operations waited for data from elsewhere (input_waits.h)
 * - achieved: the rates as shares of --baseline (versus_baseline.h) */
#ifndef ANALYSIS_BANDWIDTH_BANDWIDTH_H
#define ANALYSIS_BANDWIDTH_BANDWIDTH_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct bandwidth_request {
    const char *baseline; /* for baseline_read(), or NULL */
};

/* Its options are a struct bandwidth_request. A brief result has only slow_places and
 * message_sizes. */
extern const struct analysis bandwidth_analysis;

/* Appends the result's tables as text for a terminal. */
void bandwidth_add_text(const struct json_value *result, struct buffer *out);

#endif
