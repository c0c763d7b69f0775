/* The answers about a job's pace, for a terminal. */
#ifndef ANALYSIS_PACE_TEXT_H
#define ANALYSIS_PACE_TEXT_H

#include "merge/json/value.h"

void pace_add_advice(const struct json_value *answer, struct buffer *out);
void pace_add_stragglers(const struct json_value *answer, struct buffer *out);
void pace_add_steps(const struct json_value *answer, struct buffer *out);
void pace_add_predictions(const struct json_value *answer, struct buffer *out);

#endif
