/* Formats the JSON results of advise, stragglers, steps and predict for a terminal. Each function
 * appends to `out`, and takes the whole parsed report. */
#ifndef ANALYSIS_DIAGNOSE_TEXT_H
#define ANALYSIS_DIAGNOSE_TEXT_H

#include "merge/codec/json_value.h"

void advise_add_text(const struct json_value *answer, struct buffer *out);
void stragglers_add_text(const struct json_value *answer, struct buffer *out);
void steps_add_text(const struct json_value *answer, struct buffer *out);
void predict_add_text(const struct json_value *answer, struct buffer *out);

#endif
