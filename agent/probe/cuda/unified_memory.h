/* Unified memory: the faults on managed pages, and their migrations. */
#ifndef AGENT_PROBE_CUDA_UNIFIED_MEMORY_H
#define AGENT_PROBE_CUDA_UNIFIED_MEMORY_H

#include <cupti_activity.h>
#include <stdbool.h>

#include "base/error.h"

/* Asks CUPTI for the records. The driver must have initialised. */
int unified_memory_enable(bool page_faults, struct error *err);

/* Thread-safe. */
void unified_memory_translate(const CUpti_ActivityUnifiedMemoryCounter2 *record);

#endif
