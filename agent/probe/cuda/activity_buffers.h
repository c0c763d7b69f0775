/* CUPTI's buffer callbacks: gives it empty activity buffers, and reads the records in those that it
 * returns. CUPTI calls them on any thread, including the job's, so they keep errno. */
#ifndef AGENT_PROBE_CUDA_ACTIVITY_BUFFERS_H
#define AGENT_PROBE_CUDA_ACTIVITY_BUFFERS_H

#include <cupti_activity.h>

#include "agent/probe/cuda/gaps.h"

/* Registers the callbacks. Call it before enabling any activity kind. */
int activity_buffers_start(struct error *err);

/* Reads the records that CUPTI holds, without waiting for the GPU. Unless the flush is forced,
 * CUPTI keeps every buffer that has an unfinished record. Returns a time such that all work
 * launched before it has been delivered with its timestamps, or will never get any. Returns 0 if
 * the flush failed. One thread at a time. */
int64_t activity_buffers_flush(enum cupti_flush flush);

/* Stores the buffer callbacks of the job's profiler, which are never registered with CUPTI itself.
 * A buffer is always returned to whoever supplied it. */
void activity_buffers_set_profiler(CUpti_BuffersCallbackRequestFunc request,
                                   CUpti_BuffersCallbackCompleteFunc complete);

/* Chooses whether the job's profiler or the probe supplies the buffers and gets the records. */
void activity_buffers_divert(bool to_profiler);

/* Whether CUPTI still holds a buffer of the job's profiler. */
bool activity_buffers_owed_to_profiler(void);

#endif
