/* Reads the rings that a killed job has left (see store/orphan_rings.h), by running gpuagent to
 * copy them into a temporary spool. */
#ifndef MERGE_READ_STORE_ORPHAN_SPOOL_H
#define MERGE_READ_STORE_ORPHAN_SPOOL_H

#include "store/batch_reader.h"

/* Adds the events in the rings and in their agent's spool to `files`, and changes neither. `path`
 * is one that orphan_rings_detect() accepts. Fails if gpuagent is not beside this program. */
int orphan_rings_add(struct batch_reader *files, const char *path, struct error *err);

#endif
