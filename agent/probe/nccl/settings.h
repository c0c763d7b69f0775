/* Describes this process's NCCL: its version, and the variables of base/model/settings.h. */
#ifndef AGENT_PROBE_NCCL_SETTINGS_H
#define AGENT_PROBE_NCCL_SETTINGS_H

#include "agent/probe/labels.h"

/* Returns the value for FIELD_SETTINGS, or NULL if there is nothing to say. It searches the loaded
 * libraries, so do not hold nccl_lock(). Thread-safe. */
struct label *nccl_settings_describe(void);

#endif
