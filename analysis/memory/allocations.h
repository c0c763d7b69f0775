/* Converts the memory events of each tool to one form: our own probe, PyTorch, Paddle, TensorFlow
 * and Nsight Systems. */
#ifndef ANALYSIS_MEMORY_ALLOCATIONS_H
#define ANALYSIS_MEMORY_ALLOCATIONS_H

#include "analysis/report/slices.h"

/* Kinds of memory data, from best to worst. A device is described by the best that it has. */
enum memory_source {
    MEMORY_ALLOCATOR,         /* a framework's allocations, each with the running total */
    MEMORY_COUNTER,           /* only its totals */
    MEMORY_ALLOCATOR_CHANGES, /* only its allocations */
    MEMORY_CUDA,              /* allocations through CUDA */
    MEMORY_SOURCE_COUNT,
};

struct memory_change {
    enum memory_source source;
    char device[64];                     /* such as "GPU 0" or "CPU" */
    int64_t bytes;                       /* negative if freed, and 0 from a counter */
    int64_t total_bytes, reserved_bytes; /* after the change; or UNKNOWN */
    int64_t address;                     /* a hash of the address, or 0 */
    int64_t number;                      /* its position in the tool's own order, or 0 */
};

/* Returns false if the event says nothing about memory. */
bool memory_change_read(struct slices *slices, const struct event *event,
                        struct memory_change *change);

#endif
