#include "merge/read/import/listed_groups.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/read/import/import.h"

void listed_groups_free(struct listed_groups *groups)
{
    for (size_t i = 0; i < groups->all.count; i++)
        free(groups->all.items[i].ranks.items);
    free(groups->all.items);
    map_free(&groups->by_content);
}

static int compare_ranks(const void *left, const void *right)
{
    return COMPARE(*(const int32_t *)left, *(const int32_t *)right);
}

bool listed_groups_add(struct import *import, struct listed_group *group)
{
    struct listed_groups *groups = &import->groups;
    uint64_t key = hash_pair(group->id, group->name);

    if (!group->is_world && group->ranks.count < 2) {
        free(group->ranks.items);
        return true;
    }
    if (group->is_world)
        group->ranks.count = 0;
    ARRAY_SORT(group->ranks, compare_ranks);
    for (size_t i = 0; i < group->ranks.count; i++)
        key = hash_pair(key, (uint64_t)group->ranks.items[i]);
    struct map_slot *slot = map_insert(&groups->by_content, key);

    if (slot && !slot->number && ARRAY_PUSH(groups->all, *group))
        slot->number = groups->all.count;
    else
        free(group->ranks.items);
    return slot && slot->number && ARRAY_PUSH(import->source->groups, (uint32_t)slot->number - 1);
}
