/* Recognises the events that mark a job's training steps. */
#ifndef MERGE_STEP_H
#define MERGE_STEP_H

#include "base/model/step_name.h"
#include "merge/trace.h"

/* Returns the number of the step that an event marks, STEP_UNNUMBERED for a step without a number,
 * or STEP_NONE for any other event. FIELD_STEP takes precedence over a number in the name. */
int64_t step_of(const struct trace *trace, const struct event *event);

#endif
