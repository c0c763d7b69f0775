/* How long each kind of operation takes: its mean in the steady steps, and that after a change. */
#ifndef ANALYSIS_PACE_KINDS_H
#define ANALYSIS_PACE_KINDS_H

#include "analysis/pace/change.h"
#include "analysis/pace/model.h"

struct kinds {
    const struct model *model;
    struct paged *all;
    struct paged *times; /* doubles */
    double latency_ns;   /* between hosts */
    uint32_t widest; /* more ranks are more replicas, so the widest groups that move data grow */
};

/* Borrows the model. False when out of memory; free them even then. */
bool kinds_measure(struct kinds *kinds, struct model *model);
void kinds_free(struct kinds *kinds);

void kinds_apply(struct kinds *kinds, const struct change *change);

/* With the change that was applied last. */
static inline double kinds_time_ns(const struct kinds *kinds, uint32_t kind)
{
    return *(const double *)paged_get(kinds->times, kind);
}

#endif
