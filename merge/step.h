/* The ranges that mark a job's steps. */
#ifndef MERGE_STEP_H
#define MERGE_STEP_H

#include "base/model/step_name.h"
#include "merge/trace.h"

/* As step_name_number(), but for any event. */
int64_t step_of(const struct trace *trace, const struct event *event);

#endif
