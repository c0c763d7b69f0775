/* A clock's readings on the trace's time scale, as straight lines between corners. */
#ifndef MERGE_CLOCK_CLOCK_MAP_H
#define MERGE_CLOCK_CLOCK_MAP_H

#include <math.h>
#include <stdint.h>

#include "base/array.h"

struct clock_corner {
    int64_t time_ns, mapped_ns;
};

/* All zeroes changes nothing. Release it with free(map.corners.items). */
struct clock_map {
    ARRAY(struct clock_corner) corners;

    /* The line that was used last. */
    struct clock_corner from;
    uint64_t length_ns;
    double slope;
};

/* Ignores a corner that is not later than the last. False when out of memory. */
bool clock_map_add(struct clock_map *map, int64_t time_ns, int64_t mapped_ns);

/* For clock_map_apply(). */
int64_t clock_map_seek(struct clock_map *map, int64_t time_ns);

/* Beyond the corners the offset stays. Fastest when successive times are close. */
static inline int64_t clock_map_apply(struct clock_map *map, int64_t time_ns)
{
    uint64_t since_ns = (uint64_t)time_ns - (uint64_t)map->from.time_ns;

    return since_ns < map->length_ns
               ? map->from.mapped_ns + llrint((double)(int64_t)since_ns * map->slope)
               : clock_map_seek(map, time_ns);
}

/* Replaces a span of readings by the least and the greatest time that they map to. */
void clock_map_span(struct clock_map *map, int64_t *first_ns, int64_t *last_ns);

#endif
