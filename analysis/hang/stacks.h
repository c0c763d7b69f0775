/* Finds where each Python thread stood during a hang, from the events of the sampler.
 * Running out of memory is noted in the trace. */
#ifndef ANALYSIS_HANG_STACKS_H
#define ANALYSIS_HANG_STACKS_H

#include "merge/trace.h"

struct hang_model;

/* All zeroes is empty. */
struct hang_stacks {
    struct map lists;
};

void hang_stacks_take(struct hang_model *model, const struct event *event);
void hang_stacks_free(struct hang_stacks *stacks);

/* Adds the key `stack` to the current row, for the rank's main thread. */
void hang_stacks_add_main(const struct hang_model *model, size_t rank, struct buffer *out);

/* Adds the table `other_threads`: the stacks of the culprits' other threads and processes. */
void hang_stacks_add_others(const struct hang_model *model, struct buffer *out);

#endif
