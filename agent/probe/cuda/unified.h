/* Unified memory: the faults on managed pages, and their migrations. */
#ifndef AGENT_PROBE_CUDA_UNIFIED_H
#define AGENT_PROBE_CUDA_UNIFIED_H

#include <cupti_activity.h>

/* Asks CUPTI for the records, and leaves a note if it refuses. Call once, after the driver has
 * initialised and before the job has managed memory. */
void cupti_unified_start(void);

/* Thread-safe. */
void cupti_unified_translate(const CUpti_ActivityUnifiedMemoryCounter2 *record);

#endif
