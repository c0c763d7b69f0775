/* The job that the fleet pretends to run. In each step a rank repeats a recorded step, reduces
 * within its node, exchanges with the same GPU of the neighbouring nodes, reduces along that rail,
 * and reduces over all ranks. One rank computes for longer. After job_load() it is only read. */
#ifndef BENCH_FLEET_JOB_H
#define BENCH_FLEET_JOB_H

#include "agent/drain/batch_builder.h"

#define FLEET_RAIL_BYTES_PER_S 10000000000

/* Set the first group; the rest starts as zeroes. */
struct fleet_job {
    const char *name;
    int64_t nodes, ranks_per_node, steps;
    int64_t late_rank;
    int64_t start_ns; /* on the true clock */

    struct string_table names;
    ARRAY(struct event) events; /* of one step, counted from its start */
    int64_t compute_ns, period_ns;
};

/* Takes up to `most` events, evenly spread, from the trace's first step, or from all of a trace
 * without steps. */
int fleet_job_load(struct fleet_job *job, const char *trace, int64_t most, struct error *err);
void fleet_job_free(struct fleet_job *job);

static inline int64_t fleet_job_step_start_ns(const struct fleet_job *job, int64_t step)
{
    return job->start_ns + step * job->period_ns;
}

/* What a node's clock reads at a true time, and how much faster it runs. */
int64_t fleet_clock_ns(const struct fleet_job *job, int64_t node, int64_t true_ns);
int64_t fleet_clock_drift_ppb(int64_t node);

/* Adds a rank's step to a draft that lists its process at `position`. Returns how many events. */
int64_t fleet_job_add_step(const struct fleet_job *job, int64_t rank, int64_t step,
                           struct batch_builder *draft, uint32_t position);

#endif
