/* Finds the groups of collectives whose traces do not name them. A leader's group is the one that
 * fits best among those that its trace lists, or else the ranks that can be paired with it. */
#ifndef MERGE_REPAIR_GROUP_SEARCH_H
#define MERGE_REPAIR_GROUP_SEARCH_H

#include "merge/repair/grouping.h"

/* Divides a channel without a group into groups, and pairs the members of each. */
void group_search_run(struct grouping *state, struct entry_range channel);

#endif
