#include "analysis/hang/model.h"

#include <stdlib.h>

uint64_t *hang_map_number(struct hang_model *model, struct map *map, uint64_t key)
{
    struct map_slot *slot = map_insert(map, key);

    model->trace->failed |= !slot;
    model->scratch = 0;
    return slot ? &slot->number : &model->scratch;
}

void *hang_map_object(struct hang_model *model, struct map *map, uint64_t key, size_t size_bytes)
{
    void *object = map_find_or_add(map, key, size_bytes);

    model->trace->failed |= !object;
    return object;
}

void hang_free_objects(struct map *map)
{
    map_free_with_values(map);
}

void hang_add_ranks(const struct hang_model *model, struct rank_list *to,
                    const struct rank_list *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        HANG_PUSH(model, *to, ranks->items[i]);
}
