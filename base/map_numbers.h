/* Shortcuts for a map whose values are numbers. */
#ifndef BASE_MAP_NUMBERS_H
#define BASE_MAP_NUMBERS_H

#include "base/map.h"

/* Returns the number under the key, or 0 if there is none. */
static inline uint64_t map_get(const struct map *map, uint64_t key)
{
    const struct map_slot *slot = map_find(map, key);
    return slot ? slot->number : 0;
}

/* Stores a number under the key. Returns false when out of memory. */
static inline bool map_set(struct map *map, uint64_t key, uint64_t number)
{
    struct map_slot *slot = map_insert(map, key);

    if (slot)
        slot->number = number;
    return slot;
}

#endif
