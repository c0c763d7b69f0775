/* Records events whose timestamps come from CUPTI, after checking them. An event without a name or
 * without usable times is counted as lost. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_EVENT_H
#define AGENT_PROBE_CUDA_EVENT_H

#include "agent/probe/recorder.h"
#include "base/array.h"

/* The row for a value of a CUPTI enum. A value that a later CUPTI has added maps to row 0. */
#define ROW_OF(table, kind) ((size_t)(kind) < ARRAY_LEN(table) ? (size_t)(kind) : 0)

void cupti_event_slice(enum category category, struct label *name, uint64_t start_ns,
                       uint64_t end_ns, const struct fields *fields);
void cupti_event_mark(enum category category, struct label *name, uint64_t time_ns,
                      const struct fields *fields);

/* Records a kernel, copy, memset or graph. `fields` must have its correlation, context and
 * stream. */
void cupti_event_work(enum category category, struct label *name, uint64_t start_ns,
                      uint64_t end_ns, const struct fields *fields);

/* Whether this timestamp is plausible on the probe's clock. */
bool cupti_event_is_time(uint64_t time_ns);

/* Call when CUPTI is switched back from another profiler's clock. A few more records may carry that
 * clock's times, so timestamps are checked more strictly from now on. */
void cupti_event_note_clock_change(void);

/* Caches a name from a fixed set, in which each name has its own slot. Returns its lasting label,
 * or NULL when out of memory. */
struct label *cupti_event_cache_name(_Atomic(struct label *) *slot, const char *text);

/* The cached label, or NULL. Acquire: pairs with the release that stored it. */
static inline struct label *cupti_event_cached_name(_Atomic(struct label *) *slot)
{
    return atomic_load_explicit(slot, memory_order_acquire);
}

#endif
