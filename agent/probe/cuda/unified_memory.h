/* Records page faults and page migrations of unified (managed) memory. */
#ifndef AGENT_PROBE_CUDA_UNIFIED_MEMORY_H
#define AGENT_PROBE_CUDA_UNIFIED_MEMORY_H

#include <cupti_activity.h>
#include <stdbool.h>

#include "base/error.h"

/* Enables the records of migrations and, if asked, of page faults. The driver must have
 * initialised. */
int unified_memory_enable(bool page_faults, struct error *err);

/* Whether CUPTI has delivered any such record. */
bool unified_memory_is_used(void);

/* Records the event for one such record. Thread-safe. */
void unified_memory_translate(const CUpti_ActivityUnifiedMemoryCounter2 *record);

#endif
