/* Reads our own timeline back. Its times are aligned already. Matches, their arrows, our counters
 * and derived slices are left out, since they follow from the rest. */
#ifndef MERGE_READ_TIMELINE_TIMELINE_READER_H
#define MERGE_READ_TIMELINE_TIMELINE_READER_H

#include "merge/read/common/reader.h"

extern const struct reader timeline_reader;

#endif
