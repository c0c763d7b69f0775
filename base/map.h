/* A hash table from any 64-bit key to a number or a pointer. All zeroes is empty. Not
 * thread-safe. A pointer to a slot is valid until the next insertion or removal. */
#ifndef BASE_MAP_H
#define BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_slot {
    uint64_t key;
    union {
        uint64_t number;
        void *pointer;
    };
    bool used;
};

struct map {
    struct map_slot *slots;
    size_t count;
    size_t capacity;
};

void map_free(struct map *map);
/* The same, after calling free() on every slot's pointer. */
void map_free_with_values(struct map *map);
void map_clear(struct map *map);

/* NULL if the key is absent. */
struct map_slot *map_find(const struct map *map, uint64_t key);

/* The pointer stored under key, or NULL. */
void *map_pointer(const struct map *map, uint64_t key);

/* Finds the key or adds it with the value 0. NULL when out of memory. */
struct map_slot *map_insert(struct map *map, uint64_t key);

/* The capacity that the map will have after one more insertion. */
size_t map_next_capacity(const struct map *map);

/* The object stored under `key`. If there is none, allocates a zeroed one, which the caller must
 * free eventually. NULL when out of memory. */
void *map_find_or_add(struct map *map, uint64_t key, size_t size_bytes);

void map_remove(struct map *map, struct map_slot *slot);

/* Removes the key if it is there. */
void map_delete(struct map *map, uint64_t key);

/* The first used slot after `slot`, or the very first if that is NULL. NULL at the end. */
struct map_slot *map_next(const struct map *map, const struct map_slot *slot);

/* Visits the slots in no particular order. The body must not insert or remove keys. */
#define MAP_EACH(slot, map) \
    for (struct map_slot *slot = map_next(map, NULL); slot; (slot) = map_next(map, slot))

#endif
