/* The names of the ranges that mark a job's steps. */
#ifndef BASE_STEP_NAME_H
#define BASE_STEP_NAME_H

#include <stdint.h>

#define STEP_NONE (-2)
#define STEP_UNNUMBERED (-1)

/* The first letters that such a name can have. */
#define STEP_NAME_INITIALS "PpSsTtIi"

/* The number in a name such as "ProfilerStep#9" or "step 9"; STEP_UNNUMBERED for only "step",
 * "train_step" or the like; and STEP_NONE for any other. */
int64_t step_name_number(const char *name);

#endif
