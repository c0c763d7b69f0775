/* Thins a device's memory curve to at most 200 points, keeping its peaks, its troughs and both its
 * ends. */
#ifndef ANALYSIS_MEMORY_TIME_SERIES_H
#define ANALYSIS_MEMORY_TIME_SERIES_H

#include <stdint.h>

#include "base/array.h"

struct memory_point {
    int64_t at_ns, bytes;
    int64_t number; /* its index among the device's points; -1 for the state before the first */
};

/* All zeroes is empty. Release it with free(series.kept.items). */
struct memory_series {
    int64_t points, first_ns, last_ns;
    ARRAY(struct memory_point) kept;
    struct memory_point low, high; /* of the current bucket */
    int64_t bucket;
};

/* Two passes over the points in order of time: first measure all, and then add all. Adding returns
 * false when out of memory. */
void memory_series_measure(struct memory_series *series, int64_t at_ns);
bool memory_series_add(struct memory_series *series, struct memory_point point);

#endif
