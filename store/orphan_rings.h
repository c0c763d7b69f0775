/* The directory of rings that a node agent leaves when it is killed together with its job. Only
 * gpuagent reads rings, so for others it makes a spool of them. */
#ifndef STORE_ORPHAN_RINGS_H
#define STORE_ORPHAN_RINGS_H

#include "store/batch_reader.h"

#define ORPHAN_RINGS_JOURNAL "journal"
#define ORPHAN_RINGS_MAGIC "CLTJOURN"

/* How gpuagent is run for that: this, the directory, and an empty one for the spool. It prints only
 * the cause of a failure. */
#define ORPHAN_RINGS_ARGUMENT "--copy-leftovers"

/* Whether `path` is such a directory, or a ring in one. */
bool orphan_rings_detect(const char *path);

/* Adds what they hold, with their spool, and leaves them as they are. */
int orphan_rings_add(struct batch_reader *files, const char *path, struct error *err);

#endif
