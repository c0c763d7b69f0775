/* Each rank's total time in the ranges and operators of each name, so that one can be named as a
 * straggler's cause. Time outside the steps that are compared does not count: a checkpoint that was
 * loaded before them explains no delay in them. Not thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_RANGE_TOTALS_H
#define ANALYSIS_STRAGGLERS_RANGE_TOTALS_H

#include "analysis/report/rank_sums.h"
#include "analysis/steps/model.h"

/* All zeroes is empty. */
struct range_totals {
    struct rank_sums steady;  /* in the steady steps */
    struct rank_sums trimmed; /* in the steps before model.first_detailed */
    struct sorter *pending;   /* ranges whose steps are not known yet */
};

void range_totals_free(struct range_totals *totals);

/* Adds `busy_ns` for a range or operator called `name`, or for a summary of several. */
int range_totals_add(struct range_totals *totals, const struct step_model *model,
                     const struct event *event, uint32_t name, int64_t busy_ns, struct error *err);

/* Completes the sums, once the model is complete. */
int range_totals_finish(struct range_totals *totals, const struct step_model *model,
                        struct error *err);

#endif
