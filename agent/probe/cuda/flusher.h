/* The thread that tends CUPTI while the job runs, and fetches its last records at the job's exit.
 * Left alone, CUPTI hands back only full buffers. */
#ifndef AGENT_PROBE_CUDA_FLUSHER_H
#define AGENT_PROBE_CUDA_FLUSHER_H

/* Call once, inside cuInit: exit handlers run in reverse, so ours then precedes the driver's. */
void cupti_flusher_start(void);

/* Says that the driver has initialised and may be called. Any thread may call it. */
void cupti_flusher_driver_is_ready(void);

#endif
