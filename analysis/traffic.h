/* What `bandwidth` adds to the links and collectives: fits, slow places, sizes, the course over
 * time, waits for input and the share of a baseline. docs/bandwidth.md defines each figure. */
#ifndef ANALYSIS_TRAFFIC_H
#define ANALYSIS_TRAFFIC_H

#include "analysis/question.h"
#include "merge/json/value.h"

/* All zeroes gives the defaults. */
struct traffic_request {
    const char *baseline; /* for baseline_read(), or NULL */
};

/* A brief answer has only "slow_places" and "message_sizes". */
extern const struct question traffic_question;

void traffic_add_text(const struct json_value *answer, struct buffer *out);

#endif
