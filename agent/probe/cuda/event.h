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

#endif
