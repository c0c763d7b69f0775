/* Remembers a number for each id of a string table, so that a name is parsed once and not for each
 * event. Ids are dense, which makes this faster than a map. Not thread-safe. */
#ifndef BASE_ID_CACHE_H
#define BASE_ID_CACHE_H

#include <stdint.h>

#include "base/array.h"

/* All zeroes is empty. */
struct id_cache {
    ARRAY(uint32_t) numbers;
};

void id_cache_free(struct id_cache *cache);

/* The slow path of id_cache_at(). */
uint32_t *id_cache_grow(struct id_cache *cache, uint32_t id);

/* Returns an id's number, which is 0 until the caller sets it, or NULL when out of memory. The
 * pointer is valid until the next call. */
static inline uint32_t *id_cache_at(struct id_cache *cache, uint32_t id)
{
    return id < cache->numbers.count ? &cache->numbers.items[id] : id_cache_grow(cache, id);
}

#endif
