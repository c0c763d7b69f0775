/* Writes events whose times come from CUPTI. One without a name or usable times is counted as lost.
 * Thread-safe. */
#ifndef AGENT_PROBE_CUDA_EVENT_H
#define AGENT_PROBE_CUDA_EVENT_H

#include "agent/probe/recorder.h"
#include "base/array.h"

/* Indexes a table by one of CUPTI's enums. A value that a later CUPTI added falls into row 0. */
#define ROW_OF(table, kind) ((size_t)(kind) < ARRAY_LEN(table) ? (size_t)(kind) : 0)

void cupti_event_slice(enum category category, struct label *name, uint64_t start_ns,
                       uint64_t end_ns, const struct fields *fields);
void cupti_event_mark(enum category category, struct label *name, uint64_t time_ns,
                      const struct fields *fields);

/* A kernel, copy, memset or graph. It needs a correlation, a context and a stream. */
void cupti_event_work(enum category category, struct label *name, uint64_t start_ns,
                      uint64_t end_ns, const struct fields *fields);

/* Whether this can be a time on the probe's clock. */
bool cupti_event_is_time(uint64_t time_ns);

/* Says that CUPTI had another clock until now. It may stamp a few more records with that. */
void cupti_event_note_clock_change(void);

/* For names from a fixed set, each of which has its own slot: makes the slot's lasting label, or
 * gives the one that another thread has just made. NULL when out of memory. */
struct label *cupti_event_cache_name(_Atomic(struct label *) *slot, const char *text);

/* Acquire: pairs with the release that publishes the label. */
static inline struct label *cupti_event_cached_name(_Atomic(struct label *) *slot)
{
    return atomic_load_explicit(slot, memory_order_acquire);
}

#endif
