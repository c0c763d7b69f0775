/* Tells which GPU holds a buffer that the job passes to a communication call. */
#ifndef AGENT_PROBE_CUDA_POINTER_DEVICE_H
#define AGENT_PROBE_CUDA_POINTER_DEVICE_H

#include "base/model/fields.h"

#if HAVE_CUPTI

/* Sets FIELD_DEVICE, and FIELD_DEVICE_UUID if known, when `buffer` is GPU memory. Any thread may
 * call it. In a process that has not started CUDA it costs one load, and never starts CUDA. */
void pointer_device_describe(const void *buffer, struct fields *fields);

#else

static inline void pointer_device_describe(const void *buffer, struct fields *fields)
{
    (void)buffer;
    (void)fields;
}

#endif
#endif
