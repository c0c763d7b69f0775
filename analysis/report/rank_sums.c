#include "analysis/report/rank_sums.h"

#include <stdlib.h>

#define MAX_SHIFT 5

/* Ranks are neighbours only as far as that leaves this many neighbourhoods. */
#define LEAST_NEIGHBOURHOODS 16

void rank_sums_free(struct rank_sums *sums)
{
    for (size_t i = 0; i < sums->places.count; i++)
        map_free(&sums->places.items[i]);
    free(sums->places.items);
    free(sums->sums.items);
    *sums = (struct rank_sums){0};
}

static bool add_neighbourhoods(struct rank_sums *sums, size_t ranks, size_t rank)
{
    while (!sums->places.count && sums->shift < MAX_SHIFT &&
           ranks >> (sums->shift + 1) >= LEAST_NEIGHBOURHOODS)
        sums->shift++;
    while (rank >= rank_sums_end(sums)) {
        if (!ARRAY_PUSH(sums->places, (struct map){0}))
            return false;
    }
    return true;
}

static struct map_slot *add_key(struct rank_sums *sums, struct map *places, uint64_t key)
{
    size_t width = (size_t)1 << sums->shift;
    struct map_slot *slot = ARRAY_RESERVE(sums->sums, width) ? map_insert(places, key) : NULL;

    if (!slot)
        return NULL;
    slot->number = sums->sums.count;
    while (width--)
        sums->sums.items[sums->sums.count++] = -1;
    return slot;
}

static int64_t *sum_at(const struct rank_sums *sums, const struct map_slot *slot, size_t rank)
{
    return &sums->sums.items[slot->number + (rank & (((size_t)1 << sums->shift) - 1))];
}

bool rank_sums_add(struct rank_sums *sums, size_t ranks, size_t rank, uint64_t key, int64_t ns)
{
    if (rank >= rank_sums_end(sums) && !add_neighbourhoods(sums, ranks, rank))
        return false;
    struct map *places = &sums->places.items[rank >> sums->shift];
    struct map_slot *slot = map_find(places, key);

    if (!slot && !(slot = add_key(sums, places, key)))
        return false;
    int64_t *sum = sum_at(sums, slot, rank);

    if (__builtin_add_overflow(MAX(*sum, 0), ns, sum))
        *sum = INT64_MAX;
    return true;
}

int64_t rank_sums_get(const struct rank_sums *sums, size_t rank, uint64_t key)
{
    const struct map_slot *slot = map_find(rank_sums_keys(sums, rank), key);

    return slot ? *sum_at(sums, slot, rank) : -1;
}

const struct map *rank_sums_keys(const struct rank_sums *sums, size_t rank)
{
    static const struct map none;

    return rank < rank_sums_end(sums) ? &sums->places.items[rank >> sums->shift] : &none;
}
