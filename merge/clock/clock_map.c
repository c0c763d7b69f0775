#include "merge/clock/clock_map.h"

bool clock_map_add(struct clock_map *map, int64_t time_ns, int64_t mapped_ns)
{
    if (map->corners.count && time_ns <= ARRAY_END(map->corners)[-1].time_ns)
        return true;
    return ARRAY_PUSH(map->corners, (struct clock_corner){time_ns, mapped_ns});
}

static int by_time(const void *left, const void *right)
{
    return COMPARE(((const struct clock_corner *)left)->time_ns,
                   ((const struct clock_corner *)right)->time_ns);
}

int64_t clock_map_seek(struct clock_map *map, int64_t time_ns)
{
    if (!map->corners.count)
        return time_ns;
    const struct clock_corner *first = map->corners.items, *last = ARRAY_END(map->corners) - 1;

    if (time_ns <= first->time_ns)
        return first->mapped_ns + (time_ns - first->time_ns);
    if (time_ns >= last->time_ns)
        return last->mapped_ns + (time_ns - last->time_ns);
    const struct clock_corner *to =
        first + array_count_up_to(first, map->corners.count, sizeof(*first),
                                  &(struct clock_corner){time_ns, 0}, by_time);

    map->from = to[-1];
    map->length_ns = (uint64_t)to->time_ns - (uint64_t)map->from.time_ns;
    map->slope = ((double)to->mapped_ns - (double)map->from.mapped_ns) / (double)map->length_ns;
    return map->from.mapped_ns + llrint((double)(time_ns - map->from.time_ns) * map->slope);
}

void clock_map_span(struct clock_map *map, int64_t *first_ns, int64_t *last_ns)
{
    int64_t a_ns = clock_map_apply(map, *first_ns), b_ns = clock_map_apply(map, *last_ns);
    int64_t low_ns = MIN(a_ns, b_ns), high_ns = MAX(a_ns, b_ns);

    for (const struct clock_corner *c = map->corners.items; c < ARRAY_END(map->corners); c++) {
        if (c->time_ns > *first_ns && c->time_ns < *last_ns) {
            low_ns = MIN(low_ns, c->mapped_ns);
            high_ns = MAX(high_ns, c->mapped_ns);
        }
    }
    *first_ns = low_ns;
    *last_ns = high_ns;
}
