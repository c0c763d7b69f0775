#include "merge/write/lanes.h"

#include <stdlib.h>

#define FEW_LANES 64

/* Perfetto drops slices that are nested deeper than 255. */
#define MAX_DEPTH 250

void lanes_free(struct lanes *lanes)
{
    for (size_t i = 0; i < lanes->all.count; i++)
        free(lanes->all.items[i].open_ends.items);
    free(lanes->all.items);
}

void lanes_reset(struct lanes *lanes, bool nest)
{
    lanes->used = lanes->recent = 0;
    lanes->nest = nest;
}

static bool fits(struct lane *lane, int64_t start_ns, int64_t end_ns, bool nest)
{
    size_t *depth = &lane->open_ends.count;

    while (*depth && lane->open_ends.items[*depth - 1] <= start_ns)
        --*depth;
    return !*depth || (nest && *depth < MAX_DEPTH && end_ns <= lane->open_ends.items[*depth - 1]);
}

static size_t find_lane(struct lanes *lanes, int64_t start_ns, int64_t end_ns)
{
    size_t many = lanes->used > FEW_LANES ? lanes->used - FEW_LANES : 0;

    for (size_t i = 0; i < lanes->used - many; i++) {
        if (fits(&lanes->all.items[i], start_ns, end_ns, lanes->nest))
            return i;
    }
    /* Try the other lanes round-robin, since the one after the last used is the likeliest to be
     * free. */
    for (size_t i = 0; i < many; i++) {
        size_t at = (lanes->recent + i) % many;

        if (fits(&lanes->all.items[FEW_LANES + at], start_ns, end_ns, true)) {
            lanes->recent = at;
            return FEW_LANES + at;
        }
    }
    lanes->recent = many;
    return lanes->used;
}

int64_t lanes_place(struct lanes *lanes, int64_t start_ns, int64_t end_ns)
{
    size_t at = find_lane(lanes, start_ns, end_ns);

    if (at == lanes->all.count && !ARRAY_PUSH(lanes->all, (struct lane){0}))
        return -1;
    if (at == lanes->used)
        lanes->all.items[lanes->used++].open_ends.count = 0;
    return ARRAY_PUSH(lanes->all.items[at].open_ends, end_ns) ? (int64_t)at : -1;
}

static bool is_busy(const struct lane *lane, int64_t time_ns)
{
    return lane->open_ends.count && lane->open_ends.items[0] > time_ns;
}

int64_t lanes_find_busy(const struct lanes *lanes, int64_t time_ns, int64_t likeliest)
{
    if (likeliest >= 0 && is_busy(&lanes->all.items[likeliest], time_ns))
        return likeliest;
    for (size_t i = 0; i < lanes->used; i++) {
        if (is_busy(&lanes->all.items[i], time_ns))
            return (int64_t)i;
    }
    return -1;
}
