/* The directory of rings that a node agent leaves when it is killed together with its job. Only
 * gpuagent reads rings, so for others it makes a spool of them. */
#ifndef STORE_LEFTOVERS_H
#define STORE_LEFTOVERS_H

#include "store/batch_files.h"

#define LEFTOVERS_JOURNAL "journal"
#define LEFTOVERS_MAGIC "CLTJOURN"

/* How gpuagent is run for that: this, the directory, and an empty one for the spool. It prints only
 * the cause of a failure. */
#define LEFTOVERS_ARGUMENT "--copy-leftovers"

/* Whether `path` is such a directory, or a ring in one. */
bool leftovers_detect(const char *path);

/* Adds what they hold, with their spool, and leaves them as they are. */
int leftovers_add(struct batch_files *files, const char *path, struct error *err);

#endif
