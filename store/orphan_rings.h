/* Recognises the directory of rings that a node agent leaves behind when it is killed together with
 * its job. Only gpuagent can read rings, so other programs run it to convert them to a spool. */
#ifndef STORE_ORPHAN_RINGS_H
#define STORE_ORPHAN_RINGS_H

#include "base/file.h"

/* The file that marks such a directory, and its first bytes. See agent/drain/journal.h. */
#define ORPHAN_RINGS_JOURNAL "journal"
#define ORPHAN_RINGS_MAGIC "CLTJOURN"

/* The conversion is `gpuagent ORPHAN_RINGS_ARGUMENT RING_DIRECTORY EMPTY_SPOOL_DIRECTORY`. It
 * prints nothing but the cause of a failure, on standard output. */
#define ORPHAN_RINGS_ARGUMENT "--copy-leftovers"

/* The directory of `path` if that names a ring, and otherwise `path` itself. */
struct path orphan_rings_directory(const char *path);

/* Whether `path` is such a directory, or a ring in one. */
bool orphan_rings_detect(const char *path);

#endif
