/* Completes the GPU events of a live trace with what only other events can tell. It stands between
 * the store's reader and its sink, so what it adds is in the timeline and is not worked out again.
 */
#ifndef MERGE_READ_GPU_CORRELATE_H
#define MERGE_READ_GPU_CORRELATE_H

#include "merge/sort/sorter.h"
#include "merge/trace.h"

/* Taking returns 1 for an event that is kept until the finish, 0 for one that the caller must
 * deliver itself, or an error. Creating returns NULL when out of memory. */

/* Makes of each NCCL operation one slice for its run on the GPU, tied to its kernel, and gives
 * peers as ranks of the job. */
struct nccl_correlator;

struct nccl_correlator *nccl_correlator_create(struct trace *trace,
                                               const struct sort_budget *budget);
void nccl_correlator_destroy(struct nccl_correlator *ties);
int nccl_correlator_take(struct nccl_correlator *ties, const struct event *event,
                         struct error *err);
int nccl_correlator_finish(struct nccl_correlator *ties, const struct event_sink *sink,
                           struct error *err);

/* Gives a GPU's page faults, and the migrations that serve them, the kernel that stalled: the one
 * that was running there, if there was exactly one. */
struct fault_correlator;

struct fault_correlator *fault_correlator_create(struct trace *trace,
                                                 const struct sort_budget *budget);
void fault_correlator_destroy(struct fault_correlator *ties);
int fault_correlator_take(struct fault_correlator *ties, const struct event *event,
                          struct error *err);
int fault_correlator_finish(struct fault_correlator *ties, const struct event_sink *sink,
                            struct error *err);

/* The share of the budget for each of their three sorts. */
#define CORRELATE_PERCENT 5

/* 0 if it is absent. */
static inline int64_t correlate_field(const struct event *event, enum field field)
{
    return fields_get(&event->fields, field, 0);
}

/* Tells a rank's processes apart, whose correlation ids and device numbers repeat. */
static inline uint64_t correlate_process(const struct trace *trace, const struct event *event)
{
    return (uint64_t)trace_rank_of(trace, event) << 32 |
           (uint32_t)fields_get(&event->fields, FIELD_PROCESS, 0);
}

#endif
