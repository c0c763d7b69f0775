/* A piecewise linear function from one clock's readings to the trace's time scale. Not thread-safe,
 * even for lookups, which cache the last segment used. */
#ifndef MERGE_CLOCK_CLOCK_MAP_H
#define MERGE_CLOCK_CLOCK_MAP_H

#include <math.h>
#include <stdint.h>

#include "base/array.h"

struct clock_corner {
    int64_t time_ns, mapped_ns;
};

/* All zeroes is the identity. Release it with free(map.corners.items). */
struct clock_map {
    ARRAY(struct clock_corner) corners;

    /* The segment that was used last. */
    struct clock_corner from;
    uint64_t length_ns;
    double slope;
};

/* Appends a corner, unless it is not later than the last one. Returns false when out of memory. */
bool clock_map_add(struct clock_map *map, int64_t time_ns, int64_t mapped_ns);

/* The slow path of clock_map_apply(): finds the segment and caches it. */
int64_t clock_map_seek(struct clock_map *map, int64_t time_ns);

/* Maps a reading. Before the first corner and after the last, the offset is constant. Fastest when
 * successive times are close. */
static inline int64_t clock_map_apply(struct clock_map *map, int64_t time_ns)
{
    uint64_t since_ns = (uint64_t)time_ns - (uint64_t)map->from.time_ns;

    if (since_ns >= map->length_ns)
        return clock_map_seek(map, time_ns);
    return map->from.mapped_ns + llrint((double)(int64_t)since_ns * map->slope);
}

/* Maps a span of readings, in place, to the earliest and latest time that any of them maps to. */
void clock_map_span(struct clock_map *map, int64_t *first_ns, int64_t *last_ns);

#endif
