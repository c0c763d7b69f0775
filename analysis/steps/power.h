/* What the GPUs' samples say about steps and ranks: energy, and throttling. */
#ifndef ANALYSIS_STEPS_POWER_H
#define ANALYSIS_STEPS_POWER_H

#include "analysis/steps/model.h"

/* Set `sorter`, which the caller owns. */
struct power_samples {
    struct sorter *sorter;
    int64_t count;
};

/* Takes any event. */
int power_add(struct power_samples *samples, struct model *model, const struct event *event,
              struct error *err);

/* Gives the steps their energy, and the ranks their throttling. */
int power_apply(const struct power_samples *samples, struct model *model, struct error *err);

#endif
