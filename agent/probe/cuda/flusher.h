/* The thread that fetches CUPTI's records while the job runs, and for the last time at its exit.
 * Left alone, CUPTI hands back only full buffers. */
#ifndef AGENT_PROBE_CUDA_FLUSHER_H
#define AGENT_PROBE_CUDA_FLUSHER_H

#include <stdbool.h>

/* Call once, inside cuInit: exit handlers run in reverse, so ours then precedes the driver's. */
void cupti_flusher_start(void);

/* Says that the driver has initialised and may be called. Any thread may call it. */
void cupti_flusher_driver_is_ready(void);

/* Fetches everything now, on the calling thread. Work that has not finished is lost. */
void cupti_flusher_force(void);

/* Makes no more calls into CUPTI, not even at exit. Does not wait. Any thread may call it. */
void cupti_flusher_abandon(void);

/* True after that, and after the last flush. Nobody may call CUPTI then. */
bool cupti_flusher_is_abandoned(void);

#endif
