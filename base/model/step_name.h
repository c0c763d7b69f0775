/* Recognises the range names that mark a job's training steps. Pure. */
#ifndef BASE_MODEL_STEP_NAME_H
#define BASE_MODEL_STEP_NAME_H

#include <stdint.h>

#define STEP_NONE (-2)
#define STEP_UNNUMBERED (-1)

/* The names of the slices that stand for steps and collectives once trimming has dropped their
 * events. Both have FIELD_BUSY_NS, the time spent in collectives. A step has FIELD_STEP if it had a
 * number, and FIELD_CALLS if it was inferred from a repeating round of that many collectives. A
 * collective that belongs to no step has its signature, if any, in FIELD_TAG. */
#define STEP_SUMMARY "step summary"
#define COLLECTIVE_SUMMARY "collective summary"

/* The name of the slice in which --pytorch recorded operators and their shapes, which slows a step.
 */
#define SAMPLED_OPERATORS "sampled operators"

/* The name of a slice that stands for trimmed ranges, whose own name is in FIELD_FUNCTION. It has
 * their arguments if they all had the same. For several ranges it lasts from the first to the last,
 * and has their count in FIELD_CALLS and their total time in FIELD_BUSY_NS. Without FIELD_FUNCTION,
 * it stands for the calls that sent, received or waited for PyTorch's messages. */
#define RANGE_SUMMARY "range summary"

/* The letters with which a step's name can begin. */
#define STEP_NAME_INITIALS "PpSsTtIi"

/* Returns the number in a name such as "ProfilerStep#9" or "step 9". Returns STEP_UNNUMBERED for a
 * bare "step", "train_step" or the like, and STEP_NONE if the name is not a step's. */
int64_t step_name_number(const char *name);

#endif
