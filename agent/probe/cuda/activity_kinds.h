/* Enables and disables the CUPTI activity kinds that the probe records. One thread at a time. */
#ifndef AGENT_PROBE_CUDA_ACTIVITY_KINDS_H
#define AGENT_PROBE_CUDA_ACTIVITY_KINDS_H

#include <stdbool.h>

#include "base/error.h"

/* Fails if CUPTI refuses kernel records. If it refuses any other kind, the user gets a note. */
int activity_kinds_enable(struct error *err);

/* Enables unified-memory records too, which is possible only once the driver has initialised. */
void activity_kinds_enable_unified(void);

void activity_kinds_disable(void);

/* For when Kineto has taken CUPTI over. Disables only the kinds that Kineto does not use, whose
 * records would otherwise pile up in its buffers. */
void activity_kinds_leave_to_kineto(void);

#endif
