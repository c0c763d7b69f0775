/* What `bandwidth` adds to the links and collectives: fits, slow places, sizes, the course over
 * time, waits for input and the share of a baseline. docs/bandwidth.md defines each figure. */
#ifndef ANALYSIS_BANDWIDTH_BANDWIDTH_H
#define ANALYSIS_BANDWIDTH_BANDWIDTH_H

#include "analysis/report/analysis.h"
#include "merge/codec/json_value.h"

/* All zeroes gives the defaults. */
struct bandwidth_request {
    const char *baseline; /* for baseline_read(), or NULL */
};

/* A brief answer has only "slow_places" and "message_sizes". */
extern const struct analysis bandwidth_analysis;

void bandwidth_add_text(const struct json_value *answer, struct buffer *out);

#endif
