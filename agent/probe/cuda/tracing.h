/* Turns CUPTI's activity records on and off, and decides who gets them. The probe does while a
 * capture window is open or about to open. If the job runs a profiler of its own, such as
 * torch.profiler, that takes priority for as long as it has any activity kind enabled.
 *
 * Thread-safe. If CUPTI is stuck, the job's threads wait for it only for a limited time. */
#ifndef AGENT_PROBE_CUDA_TRACING_H
#define AGENT_PROBE_CUDA_TRACING_H

#include <cupti_activity.h>
#include <stdbool.h>

#include "base/error.h"

/* Sets up CUPTI's clock and buffers. Call it once, after subscribing. */
int cupti_tracing_start(struct error *err);

/* Whether the probe may call CUPTI. False before the start, after a failure or the finish, and in a
 * forked child. */
bool cupti_tracing_is_alive(void);

/* Reports that the driver has initialised. */
void cupti_tracing_driver_is_ready(void);

/* Call periodically. Fetches records, turns CUPTI on or off as windows open and close, and serves
 * the agent's requests for a flush. Returns whether the probe's activity kinds are on. */
bool cupti_tracing_poll(void);

/* Forces CUPTI to deliver all records now. Those of unfinished work are lost. */
void cupti_tracing_fetch_all(void);

/* The same at exit. CUPTI is not called afterwards. */
void cupti_tracing_finish(void);

/* Stops all further calls into CUPTI. It never waits, so it is safe in a CUPTI callback. */
void cupti_tracing_abandon(void);

/* These stand in for CUPTI's functions when the job's profiler calls them (other_profiler.c). When
 * it enables its first activity kind, the probe stops recording GPU events. The probe resumes once
 * the profiler has disabled its last kind and has all its buffers back. `enable` is the real
 * function that the profiler meant to call. */
CUptiResult cupti_shared_enable(CUptiResult (*enable)(CUpti_ActivityKind), CUpti_ActivityKind kind);
CUptiResult cupti_shared_disable(CUpti_ActivityKind kind);
CUptiResult cupti_shared_flush(uint32_t flags);
CUptiResult cupti_shared_set_clock(CUpti_TimestampCallbackFunc clock);
CUptiResult cupti_shared_finalize(void);

#endif
