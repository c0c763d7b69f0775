/* Completes a store's GPU events with what only other events can tell. The correlators sit between
 * the store's reader and its sink, so what they add is written to the timeline and need not be
 * worked out again when that is read. */
#ifndef MERGE_READ_GPU_CORRELATE_H
#define MERGE_READ_GPU_CORRELATE_H

#include "base/map_numbers.h"
#include "merge/trace.h"

/* For both correlators, _take() must see every event. It returns 1 if it keeps the event until
 * _finish(), 0 if the caller must deliver it, or an error. */

/* Gives each NCCL operation one slice for its run on the GPU, linked to its kernel, and converts
 * peers from communicator ranks to job ranks. */
struct nccl_correlator;

/* Returns NULL when out of memory. */
struct nccl_correlator *nccl_correlator_create(struct trace *trace,
                                               const struct sort_budget *budget);
void nccl_correlator_destroy(struct nccl_correlator *nccl);
int nccl_correlator_take(struct nccl_correlator *nccl, const struct event *event,
                         struct error *err);
int nccl_correlator_finish(struct nccl_correlator *nccl, const struct event_sink *sink,
                           struct error *err);

/* Links GPU page faults, and the migrations that serve them, to the kernel that they stalled. That
 * is the kernel which was running on that GPU, if there was exactly one. The user sets the first
 * two members, and destroys the sorter. */
struct fault_correlator {
    struct trace *trace;
    struct sorter *sorter;
    bool has_stalls;
};

int fault_correlator_take(struct fault_correlator *faults, const struct event *event,
                          struct error *err);
int fault_correlator_finish(struct fault_correlator *faults, const struct event_sink *sink,
                            struct error *err);

/* The share of the memory budget for each of their three sorts. */
#define CORRELATE_PERCENT 5

/* Returns a field's value, or 0 if the event lacks it. */
static inline int64_t field_or_0(const struct event *event, enum field field)
{
    return fields_get(&event->fields, field, 0);
}

static inline bool has_field(const struct event *event, enum field field)
{
    return fields_has(&event->fields, field);
}

/* Whether the event is a kernel of NCCL itself, and not of another library that communicates. */
static inline bool is_kernel_of_nccl(struct trace *trace, const struct event *event)
{
    return event->category == CATEGORY_KERNEL && trace_is_nccl_kernel(trace, event->name) &&
           !trace_comm_kernel(trace, event->name).series;
}

/* Returns a key for the event's process, with its rank in the high 32 bits. Correlation ids and
 * device numbers are unique only within a process. */
static inline uint64_t correlate_process(const struct trace *trace, const struct event *event)
{
    return (uint64_t)trace_rank_of(trace, event) << 32 | (uint32_t)field_or_0(event, FIELD_PROCESS);
}

#endif
