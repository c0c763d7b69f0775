/* Formats the JSON results of advise, stragglers, steps and predict for a terminal. Each function
 * appends to `out`, and takes the whole parsed report. */
#ifndef ANALYSIS_DIAGNOSE_TEXT_H
#define ANALYSIS_DIAGNOSE_TEXT_H

#include "merge/codec/json_value.h"

void pace_add_advice(const struct json_value *answer, struct buffer *out);
void pace_add_stragglers(const struct json_value *answer, struct buffer *out);
void pace_add_steps(const struct json_value *answer, struct buffer *out);
void pace_add_predictions(const struct json_value *answer, struct buffer *out);

#endif
