/* Finds which GPU holds a buffer that the job passes to a communication call. */
#ifndef AGENT_PROBE_CUDA_POINTER_DEVICE_H
#define AGENT_PROBE_CUDA_POINTER_DEVICE_H

#include "base/model/fields.h"

#if HAVE_CUPTI

/* If `buffer` is GPU memory, sets FIELD_DEVICE and, if known, FIELD_DEVICE_UUID. Thread-safe. It
 * never starts CUDA, and costs one load in a process that has not started it. */
void pointer_device_describe(const void *buffer, struct fields *fields);

#else

static inline void pointer_device_describe(const void *buffer, struct fields *fields)
{
    (void)buffer;
    (void)fields;
}

#endif
#endif
