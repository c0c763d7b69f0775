/* GPU work that ran after a window had closed belongs to the window if it was launched inside. Only
 * the record of a call can tell, and that comes later, perhaps in another buffer. The work waits
 * here meanwhile. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LATE_WORK_H
#define AGENT_PROBE_CUDA_LATE_WORK_H

#include "agent/probe/recorder.h"

/* Copies the event. If too much is waiting, records it at once: better that than to lose it. */
void late_work_hold(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields);

/* Records or drops what can now be decided, and drops work for which no call can come any more.
 * Returns whether any still waits. */
bool late_work_resolve(void);

#endif
