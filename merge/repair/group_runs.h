/* Sorts traces into runs, since a folder often holds several. */
#ifndef MERGE_REPAIR_GROUP_RUNS_H
#define MERGE_REPAIR_GROUP_RUNS_H

#include "merge/read/import/import.h"

/* Marks the sources of one run as chosen. `wanted` counts from 1, and with 0 there must be only one
 * run. Otherwise the error has a line for each. */
int runs_choose(struct import *import, int64_t wanted, struct error *err);

#endif
