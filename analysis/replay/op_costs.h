/* For the replay: how long each kind of operation takes, without waiting. That is its measured
 * mean, adjusted for a change to the links or to the number of ranks. Not thread-safe. */
#ifndef ANALYSIS_REPLAY_OP_COSTS_H
#define ANALYSIS_REPLAY_OP_COSTS_H

#include "analysis/replay/delays.h"
#include "analysis/replay/what_if.h"

struct op_costs {
    const struct step_model *model;
    struct paged_array *measured; /* by kind: the sums and counts of its operations */
    struct paged_array *times;    /* by kind: its time after the change, as a double */
    double latency_ns;            /* the mean of the fastest small transfer between hosts, or 0 */
    /* The size of the widest group that moves data. Scaling adds replicas, so only such groups
     * grow. */
    uint32_t widest;
};

/* Measures every kind. Borrows the model. Returns false when out of memory; call op_costs_free()
 * even then. */
bool op_costs_measure(struct op_costs *costs, struct step_model *model);
void op_costs_free(struct op_costs *costs);

/* Measures the operations in steps with slow transfers, for what_if.usual_transfers. */
void op_costs_find_delayed(struct op_costs *costs, const struct delays *delays);

/* Returns a kind's measured time. */
double op_costs_mean_ns(const struct op_costs *costs, uint32_t kind);

bool op_costs_is_collective(const struct op_costs *costs, uint32_t kind);

/* Computes every kind's time under a change, which replaces the previous change. */
void op_costs_apply(struct op_costs *costs, const struct what_if *change);

/* Returns a kind's time under the change that was applied last. */
static inline double op_costs_time_ns(const struct op_costs *costs, uint32_t kind)
{
    return *(const double *)paged_array_get(costs->times, kind);
}

#endif
