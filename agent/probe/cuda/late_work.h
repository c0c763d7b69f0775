/* Holds GPU work that ran after a capture window closed, until it is known whether it was launched
 * inside the window, in which case it is recorded. Only the records of API calls can show that, and
 * they come later, perhaps in another buffer. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_LATE_WORK_H
#define AGENT_PROBE_CUDA_LATE_WORK_H

#include "agent/probe/recorder.h"

/* Keeps a copy of the event. If too much is being held, records the event at once instead of losing
 * it. */
void late_work_hold(enum category category, struct label *name, int64_t start_ns, int64_t end_ns,
                    const struct fields *fields);

/* Records or drops the work that can now be decided, and drops work whose call can no longer
 * arrive. Returns whether any is still held. */
bool late_work_resolve(void);

#endif
