/* Thins a device's course to at most 200 points, and keeps its peaks, its troughs and its ends. */
#ifndef ANALYSIS_MEMORY_TIME_SERIES_H
#define ANALYSIS_MEMORY_TIME_SERIES_H

#include <stdint.h>

#include "base/array.h"

struct memory_point {
    int64_t at_ns, bytes;
    int64_t number; /* among its device's, from 0; or -1 for the state before the first */
};

/* All zeroes is empty; release it with free(course.kept.items). */
struct memory_series {
    int64_t points, first_ns, last_ns;
    ARRAY(struct memory_point) kept;
    struct memory_point low, high; /* of the bucket at hand */
    int64_t bucket;
};

/* Measure all points in the order of time, and then draw them. False when out of memory. */
void memory_series_measure(struct memory_series *course, int64_t at_ns);
bool memory_series_draw(struct memory_series *course, struct memory_point point);

#endif
