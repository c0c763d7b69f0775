#ifndef ANALYSIS_TRAFFIC_H
#define ANALYSIS_TRAFFIC_H

#include "analysis/question.h"
#include "merge/json/value.h"

/* All zeroes gives the defaults. */
struct traffic_request {
    int unused;
};

extern const struct question traffic_question;

void traffic_add_text(const struct json_value *answer, struct buffer *out);

#endif
