/* The kinds of activity record that the probe asks CUPTI for. One thread at a time. */
#ifndef AGENT_PROBE_CUDA_ACTIVITY_KINDS_H
#define AGENT_PROBE_CUDA_ACTIVITY_KINDS_H

#include <stdbool.h>

#include "base/error.h"

/* Fails if CUPTI refuses kernels. For any other kind that it refuses, there is a note. */
int activity_kinds_enable(struct error *err);

/* Adds unified memory, which can be asked for only once the driver has initialised. */
void activity_kinds_enable_unified(void);

void activity_kinds_disable(void);

/* Disables only those that Kineto leaves alone, and whose records would pile up in its buffers. */
void activity_kinds_leave_to_kineto(void);

#endif
