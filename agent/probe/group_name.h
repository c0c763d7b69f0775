/* Names a group of ranks after the description that its framework gave it. Thread-safe. */
#ifndef AGENT_PROBE_GROUP_NAME_H
#define AGENT_PROBE_GROUP_NAME_H

#include "agent/probe/labels.h"

/* Returns the label for FIELD_GROUP_NAME: "tp" for PyTorch's "mesh_tp" or "mesh_tp:3", and other
 * descriptions as they are. NULL if the description is NULL or says nothing. */
struct label *group_name_intern(const char *description);

#endif
