/* Reads our own timeline back. Its times are aligned already. Matches, their arrows, our counters
 * and derived slices are left out, since they follow from the rest. */
#ifndef MERGE_READ_TIMELINE_H
#define MERGE_READ_TIMELINE_H

#include "merge/read/reader.h"

extern const struct reader timeline_reader;

#endif
