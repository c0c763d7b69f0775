/* Runs the job again on paper: each rank does its recorded work, and each operation waits for its
 * partners and then takes the mean time of its kind. */
#ifndef ANALYSIS_DIAGNOSE_REPLAY_H
#define ANALYSIS_DIAGNOSE_REPLAY_H

#include "analysis/diagnose/what_if.h"
#include "analysis/steps/model.h"

struct replay;

/* Borrows the model. NULL when out of memory. */
struct replay *replay_create(struct model *model);
void replay_destroy(struct replay *replay);

/* The mean of the steady steps, as replayed without a change. */
double replay_unchanged_ns(const struct replay *replay);

/* The measured step, changed in the ratio in which the replayed one changes. */
int64_t replay_predict(struct replay *replay, const struct change *change);

/* What gives a slow place the typical rate. */
struct link_change replay_mend_place(const struct model *model, const struct slow_place *place);

/* The median work in a step of a stage's ranks, or with -1 the mean of that over all stages. */
int64_t replay_stage_work(const struct replay *replay, int stage);

#endif
