/* Lends CUPTI the buffers that it fills with records, and reads those that it hands back. CUPTI
 * does both on any thread, also the job's, so both keep errno. */
#ifndef AGENT_PROBE_CUDA_ACTIVITY_BUFFERS_H
#define AGENT_PROBE_CUDA_ACTIVITY_BUFFERS_H

#include <cupti_activity.h>

#include "agent/probe/cuda/gaps.h"

/* Must precede the enabling of any kind of record. */
int activity_buffers_start(struct error *err);

/* Reads what CUPTI holds, without waiting for the GPU. Unless forced, CUPTI keeps each buffer that
 * has an unfinished record. Returns the time before which all that was launched has come with its
 * times, or had none to come; 0 if the flush failed. One thread at a time. */
int64_t activity_buffers_flush(enum cupti_flush flush);

/* The buffer callbacks of a profiler in the job, which never reach CUPTI itself. A buffer always
 * goes back to whoever lent it. */
void activity_buffers_set_profiler(CUpti_BuffersCallbackRequestFunc request,
                                   CUpti_BuffersCallbackCompleteFunc complete);

/* Whether that profiler is to lend the buffers from now on, and get the records. */
void activity_buffers_divert(bool to_profiler);

/* Whether CUPTI still has any of its buffers. */
bool activity_buffers_owed_to_profiler(void);

#endif
