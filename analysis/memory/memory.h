/* The `memory` analysis: how much memory each device held over time, and what held it at the peak.
 *
 * allocations.h reads each tool's memory events, time_series.h thins the curve, and peak_owners.h
 * attributes the peak to scopes and operations. */
#ifndef ANALYSIS_MEMORY_MEMORY_H
#define ANALYSIS_MEMORY_MEMORY_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct memory_request {
    int64_t limit; /* how many owners to list for each device */
};

/* Its options are a struct memory_request. A brief result has no owners, and time series only for
 * the devices with the highest peaks. */
extern const struct analysis memory_analysis;

/* Appends the result as text for a terminal. */
void memory_add_text(const struct json_value *result, struct buffer *out);

#endif
