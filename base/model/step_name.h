/* The names of the ranges that mark a job's steps. */
#ifndef BASE_MODEL_STEP_NAME_H
#define BASE_MODEL_STEP_NAME_H

#include <stdint.h>

#define STEP_NONE (-2)
#define STEP_UNNUMBERED (-1)

/* The tracer's own slices for what trimming has left. Both have FIELD_BUSY_NS, the time in
 * collectives. A step has FIELD_STEP if it had a number, and FIELD_CALLS if it was a round of so
 * many collectives. A collective that belongs to no step has its sign, if any, in FIELD_TAG. */
#define STEP_SUMMARY "step summary"
#define COLLECTIVE_SUMMARY "collective summary"

/* The first letters that such a name can have. */
#define STEP_NAME_INITIALS "PpSsTtIi"

/* The number in a name such as "ProfilerStep#9" or "step 9"; STEP_UNNUMBERED for only "step",
 * "train_step" or the like; and STEP_NONE for any other. */
int64_t step_name_number(const char *name);

#endif
