/* Formats the Python stacks in the JSON result of the hang analysis for a terminal. */
#ifndef ANALYSIS_HANG_STACK_TEXT_H
#define ANALYSIS_HANG_STACK_TEXT_H

#include "merge/codec/json_value.h"

/* Appends the culprits' stacks first. Ranks with the same stack share it. */
void hang_add_stack_text(const struct json_value *answer, struct buffer *out);

#endif
