/* The process groups that traces list in their headers. Each member lists a group, and it is kept
 * once. */
#ifndef MERGE_READ_IMPORT_LISTED_GROUPS_H
#define MERGE_READ_IMPORT_LISTED_GROUPS_H

#include "base/array.h"
#include "base/map.h"

struct import;

struct listed_group {
    uint64_t id;          /* as in comm_attrs.group */
    uint32_t name;        /* a name id, or 0 */
    bool is_world;        /* it has all ranks, and `ranks` is empty */
    ARRAY(int32_t) ranks; /* in rising order, once it has been added */
};

/* All zeroes is empty. */
struct listed_groups {
    ARRAY(struct listed_group) all;
    struct map by_content; /* indexes plus one */
};

void listed_groups_free(struct listed_groups *groups);

/* Adds a group to those of the source that is being read, unless it has a single rank. It takes
 * over group->ranks, even if it returns false for lack of memory. */
bool listed_groups_add(struct import *import, struct listed_group *group);

#endif
