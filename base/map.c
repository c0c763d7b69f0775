#include "base/map.h"

#include <stdlib.h>
#include <string.h>

/* Fibonacci hashing: the top bits of the product spread counters and aligned pointers alike. */
static size_t home_of(const struct map *map, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15u) >> (64 - __builtin_ctzll(map->capacity));
}

/* The key's slot, or the free one where it belongs. */
static struct map_slot *probe(const struct map *map, uint64_t key)
{
    size_t at = home_of(map, key);

    while (map->slots[at].used && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static bool is_full(const struct map *map)
{
    return map->count >= map->capacity / 2;
}

size_t map_next_capacity(const struct map *map)
{
    if (!is_full(map))
        return map->capacity;
    return map->capacity ? map->capacity * 2 : 16;
}

static bool grow(struct map *map)
{
    struct map grown = {.count = map->count, .capacity = map_next_capacity(map)};

    grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
    if (!grown.slots)
        return false;
    MAP_EACH (slot, map)
        *probe(&grown, slot->key) = *slot;
    free(map->slots);
    *map = grown;
    return true;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

void map_free_with_values(struct map *map)
{
    MAP_EACH (slot, map)
        free(slot->pointer);
    map_free(map);
}

void map_clear(struct map *map)
{
    if (map->count)
        memset(map->slots, 0, map->capacity * sizeof(*map->slots));
    map->count = 0;
}

struct map_slot *map_find(const struct map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    struct map_slot *slot = probe(map, key);
    return slot->used ? slot : NULL;
}

void *map_pointer(const struct map *map, uint64_t key)
{
    const struct map_slot *slot = map_find(map, key);
    return slot ? slot->pointer : NULL;
}

struct map_slot *map_insert(struct map *map, uint64_t key)
{
    if (is_full(map) && !grow(map))
        return NULL;
    struct map_slot *slot = probe(map, key);

    if (!slot->used) {
        *slot = (struct map_slot){.key = key, .number = 0, .used = true};
        map->count++;
    }
    return slot;
}

/* Moves later entries of the probe sequence back into the hole, so that lookups need no
 * tombstones. */
void map_remove(struct map *map, struct map_slot *slot)
{
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);

    for (size_t at = (hole + 1) & mask; map->slots[at].used; at = (at + 1) & mask) {
        if (((at - home_of(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].used = false;
    map->count--;
}

struct map_slot *map_next(const struct map *map, const struct map_slot *slot)
{
    for (size_t at = slot ? (size_t)(slot - map->slots) + 1 : 0; at < map->capacity; at++) {
        if (map->slots[at].used)
            return &map->slots[at];
    }
    return NULL;
}

void map_delete(struct map *map, uint64_t key)
{
    struct map_slot *slot = map_find(map, key);

    if (slot)
        map_remove(map, slot);
}

void *map_find_or_add(struct map *map, uint64_t key, size_t size_bytes)
{
    struct map_slot *slot = map_insert(map, key);

    if (!slot || slot->pointer || (slot->pointer = calloc(1, size_bytes)))
        return slot ? slot->pointer : NULL;
    map_remove(map, slot);
    return NULL;
}
