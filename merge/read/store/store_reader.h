/* Reads stores and spools, through store_format, in two passes: the metadata first, and then the
 * events. */
#ifndef MERGE_READ_STORE_STORE_READER_H
#define MERGE_READ_STORE_STORE_READER_H

#include "merge/read/common/format.h"

/* Whether the path is a store, a spool, one segment of those, or rings that a dead agent left. */
bool store_detect(const char *path);

/* Converts a wall-clock time on a rank's host to the trace's time. `state` is that of the open
 * reader. Returns false if the store has no such rank. */
bool store_from_wall(void *state, size_t rank, int64_t unix_ns, int64_t *time_ns);

#endif
