/* The background thread that polls CUPTI while the job runs, and fetches the last records at exit.
 * Without it, CUPTI would return only full buffers. */
#ifndef AGENT_PROBE_CUDA_FLUSHER_H
#define AGENT_PROBE_CUDA_FLUSHER_H

/* Starts the thread and registers an exit handler. Call it once, inside cuInit: exit handlers run
 * in reverse order, so ours then runs before the driver's. */
void cupti_flusher_start(void);

/* Reports that the driver has initialised and may be called. Thread-safe. */
void cupti_flusher_driver_is_ready(void);

#endif
