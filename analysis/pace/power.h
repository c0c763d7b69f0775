/* What the GPUs' samples say about steps and ranks: energy, and throttling. */
#ifndef ANALYSIS_PACE_POWER_H
#define ANALYSIS_PACE_POWER_H

#include "analysis/pace/model.h"

struct power_sample;

/* An ARRAY; release it with free(items). */
struct power_samples {
    struct power_sample *items;
    size_t count, capacity;
};

/* Takes any event. False when out of memory. */
bool power_add(struct power_samples *samples, struct model *model, const struct event *event);

/* Gives the steps their energy, and the ranks their throttling. */
void power_apply(struct power_samples *samples, struct model *model);

#endif
