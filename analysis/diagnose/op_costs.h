/* How long each kind of operation takes: its mean in the steady steps, and that after a change. */
#ifndef ANALYSIS_DIAGNOSE_OP_COSTS_H
#define ANALYSIS_DIAGNOSE_OP_COSTS_H

#include "analysis/diagnose/what_if.h"
#include "analysis/steps/model.h"

struct op_costs {
    const struct model *model;
    struct paged_array *all;
    struct paged_array *times; /* doubles */
    double latency_ns;         /* between hosts */
    uint32_t widest; /* more ranks are more replicas, so the widest groups that move data grow */
};

/* Borrows the model. False when out of memory; free them even then. */
bool op_costs_measure(struct op_costs *kinds, struct model *model);
void op_costs_free(struct op_costs *kinds);

void op_costs_apply(struct op_costs *kinds, const struct change *change);

/* With the change that was applied last. */
static inline double op_costs_time_ns(const struct op_costs *kinds, uint32_t kind)
{
    return *(const double *)paged_array_get(kinds->times, kind);
}

#endif
