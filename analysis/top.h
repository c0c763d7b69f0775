#ifndef ANALYSIS_TOP_H
#define ANALYSIS_TOP_H

#include "analysis/question.h"
#include "merge/json/value.h"

/* All zeroes gives the defaults. */
struct top_request {
    int unused;
};

extern const struct question top_question;

void top_add_text(const struct json_value *answer, struct buffer *out);

#endif
