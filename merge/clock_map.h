/* A clock's readings on the trace's time scale, as straight lines between corners. */
#ifndef MERGE_CLOCK_MAP_H
#define MERGE_CLOCK_MAP_H

#include <stdint.h>

#include "base/array.h"

struct clock_corner {
    int64_t time_ns, mapped_ns;
};

/* All zeroes changes nothing. Release it with free(map.corners.items). */
struct clock_map {
    ARRAY(struct clock_corner) corners;
    size_t near; /* the corner that was used last */
};

/* Ignores a corner that is not later than the last. False when out of memory. */
bool clock_map_add(struct clock_map *map, int64_t time_ns, int64_t mapped_ns);

/* Beyond the corners the offset stays. Fastest when successive times are close. */
int64_t clock_map_apply(struct clock_map *map, int64_t time_ns);

/* Replaces a span of readings by the least and the greatest time that they map to. */
void clock_map_span(struct clock_map *map, int64_t *first_ns, int64_t *last_ns);

#endif
