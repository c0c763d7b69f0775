/* Some programs put a message number in the tag, and so use each of very many keys only a few
 * times. To save memory, 16 neighbouring keys share a slot, with a 4-bit count each. A key gets a
 * slot of its own when its count outgrows that. */
#include "agent/probe/mpi/counters.h"

#include "agent/probe/mpi/budget.h"
#include "agent/probe/recorder.h"

#define KEYS_PER_SLOT 16
#define SMALL_COUNT_BITS 4
#define SMALL_COUNT_MAX 15

static uint64_t shared_key(uint64_t key)
{
    return UINT64_C(1) << 63 | key / KEYS_PER_SLOT;
}

static unsigned shift_of(uint64_t key)
{
    return key % KEYS_PER_SLOT * SMALL_COUNT_BITS;
}

static int64_t small_count(const struct map_slot *shared, uint64_t key)
{
    return (int64_t)(shared->number >> shift_of(key) & SMALL_COUNT_MAX);
}

static struct map_slot *add_key(struct mpi_counters *counters, uint64_t key)
{
    struct map *map = &counters->map;
    size_t growth_bytes = (map_next_capacity(map) - map->capacity) * sizeof(struct map_slot);
    struct map_slot *slot = NULL;

    if (!counters->refuses_new_keys && budget_take(BUDGET_COUNTERS, growth_bytes)) {
        slot = map_insert(map, key);
        if (!slot)
            budget_return(BUDGET_COUNTERS, growth_bytes);
    }
    counters->refuses_new_keys = !slot;
    return slot;
}

/* The slow path, for a key without a slot of its own. PROBE_APART keeps it from being inlined. */
PROBE_APART static int64_t next_small(struct mpi_counters *counters, uint64_t key)
{
    struct map_slot *shared = map_find(&counters->map, shared_key(key));

    if (!shared && !(shared = add_key(counters, shared_key(key))))
        return -1;
    int64_t count = small_count(shared, key);

    if (count < SMALL_COUNT_MAX) {
        shared->number += UINT64_C(1) << shift_of(key);
        return count;
    }
    struct map_slot *own = add_key(counters, key);

    if (!own)
        return -1;
    own->number = SMALL_COUNT_MAX + 1;
    return count;
}

int64_t counters_next(struct mpi_counters *counters, uint64_t key)
{
    struct map_slot *own = map_find(&counters->map, key);
    return own ? (int64_t)own->number++ : next_small(counters, key);
}

int64_t counters_take_back(struct mpi_counters *counters, uint64_t key)
{
    struct map_slot *own = map_find(&counters->map, key);

    if (own)
        return own->number ? (int64_t)--own->number : 0;
    struct map_slot *shared = map_find(&counters->map, shared_key(key));
    int64_t count = shared ? small_count(shared, key) : 0;

    /* Once new keys are refused, a count of 15 may also stand for any larger one. */
    if (count == 0 || (count == SMALL_COUNT_MAX && counters->refuses_new_keys))
        return -1;
    shared->number -= UINT64_C(1) << shift_of(key);
    return count - 1;
}

void counters_invalidate(struct mpi_counters *counters)
{
    budget_return(BUDGET_COUNTERS, counters->map.capacity * sizeof(struct map_slot));
    map_free(&counters->map);
    counters->refuses_new_keys = true;
}
