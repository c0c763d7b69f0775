#include "base/id_cache.h"

#include <stdlib.h>

void id_cache_free(struct id_cache *cache)
{
    free(cache->numbers.items);
    *cache = (struct id_cache){0};
}

uint32_t *id_cache_grow(struct id_cache *cache, uint32_t id)
{
    while (id >= cache->numbers.count) {
        if (!ARRAY_PUSH(cache->numbers, 0))
            return NULL;
    }
    return &cache->numbers.items[id];
}
