#include "analysis/report/rank_sums.h"

#include <stdlib.h>

#define MAX_SHIFT 5

/* Blocks grow, up to 1 << MAX_SHIFT ranks, only while the job still has this many of them. */
#define MIN_BLOCKS 16

void rank_sums_free(struct rank_sums *sums)
{
    for (size_t i = 0; i < sums->blocks.count; i++)
        map_free(&sums->blocks.items[i]);
    free(sums->blocks.items);
    free(sums->sums.items);
    *sums = (struct rank_sums){0};
}

/* Adds blocks up to that of `rank`. The first call chooses their size. */
static bool add_blocks(struct rank_sums *sums, size_t ranks, size_t rank)
{
    while (!sums->blocks.count && sums->shift < MAX_SHIFT &&
           ranks >> (sums->shift + 1) >= MIN_BLOCKS)
        sums->shift++;
    while (rank >= rank_sums_end(sums)) {
        if (!ARRAY_PUSH(sums->blocks, (struct map){0}))
            return false;
    }
    return true;
}

static struct map_slot *add_key(struct rank_sums *sums, struct map *block, uint64_t key)
{
    size_t width = (size_t)1 << sums->shift;
    struct map_slot *slot = ARRAY_RESERVE(sums->sums, width) ? map_insert(block, key) : NULL;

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
    if (rank >= rank_sums_end(sums) && !add_blocks(sums, ranks, rank))
        return false;
    struct map *block = &sums->blocks.items[rank >> sums->shift];
    struct map_slot *slot = map_find(block, key);

    if (!slot && !(slot = add_key(sums, block, key)))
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

    return rank < rank_sums_end(sums) ? &sums->blocks.items[rank >> sums->shift] : &none;
}
