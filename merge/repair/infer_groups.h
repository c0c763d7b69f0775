/* Works out which ranks' series belong together, and numbers their operations so that partners
 * share a group and a number. */
#ifndef MERGE_REPAIR_INFER_GROUPS_H
#define MERGE_REPAIR_INFER_GROUPS_H

#include "merge/read/import/import.h"
#include "merge/repair/offset_fit.h"

/* Once workers have ranks and epochs. Rewrites the staged operations, and tells `ties` of each pair
 * unless that is NULL. */
int channels_pair(struct import *import, struct clock_links *ties, struct error *err);

#endif
