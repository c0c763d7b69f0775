/* The ranges that mark a job's steps. */
#ifndef MERGE_STEP_H
#define MERGE_STEP_H

#include "merge/trace.h"

#define STEP_NONE (-2)
#define STEP_UNNUMBERED (-1)

/* The number of a range such as "ProfilerStep#9" or "step 9"; STEP_UNNUMBERED for one named only
 * "step", "train_step" or the like; and STEP_NONE for any other event. */
int64_t step_of(const struct trace *trace, const struct event *event);

#endif
