/* Reads stores and spools: a survey first, then the events. */
#ifndef MERGE_READ_STORE_STORE_READER_H
#define MERGE_READ_STORE_STORE_READER_H

#include "merge/read/common/format.h"

bool store_detect(const char *path);

/* Of an open store: the trace's time for a reading of the wall clock on a rank's host. False if it
 * has no such rank. */
bool store_place(void *state, size_t rank, int64_t unix_ns, int64_t *time_ns);

#endif
