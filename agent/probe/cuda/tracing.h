/* Decides when CUPTI makes records, and for whom: for the probe while a window is open or near, or
 * for a profiler in the job, its guest, for as long as that wants them. Any thread may call
 * anything here, and none of the job's waits long for a CUPTI that is stuck. */
#ifndef AGENT_PROBE_CUDA_TRACING_H
#define AGENT_PROBE_CUDA_TRACING_H

#include <cupti_activity.h>
#include <stdbool.h>

#include "base/error.h"

/* Call once, after subscribing. */
int cupti_tracing_start(struct error *err);

/* False before that, after a failure or the end, and in a forked child. The probe may not call
 * CUPTI then. */
bool cupti_tracing_is_alive(void);

/* Says that the driver has initialised. */
void cupti_tracing_driver_is_ready(void);

/* Call every so often: fetches records, follows the windows and serves the agent. Returns whether
 * the probe's kinds of record are on. */
bool cupti_tracing_poll(void);

/* Fetches everything now. Work that has not finished is lost. */
void cupti_tracing_fetch_all(void);

/* The same, for the last time. */
void cupti_tracing_finish(void);

/* Makes no more calls into CUPTI. Does not wait, so a callback of CUPTI's may call it. */
void cupti_tracing_abandon(void);

/* These do for the guest what CUPTI's functions of such names do. The first kind that it enables
 * makes the probe step aside. The probe resumes when the guest has disabled the last, and has all
 * its buffers back. `enable` is the function of CUPTI's that the guest called. */
CUptiResult cupti_shared_enable(CUptiResult (*enable)(CUpti_ActivityKind), CUpti_ActivityKind kind);
CUptiResult cupti_shared_disable(CUpti_ActivityKind kind);
CUptiResult cupti_shared_flush(uint32_t flags);
CUptiResult cupti_shared_set_clock(CUpti_TimestampCallbackFunc clock);
CUptiResult cupti_shared_finalize(void);

#endif
