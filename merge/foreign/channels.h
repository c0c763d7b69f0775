/* Works out which ranks' series belong together, and numbers their operations so that partners
 * share a group and a number. */
#ifndef MERGE_FOREIGN_CHANNELS_H
#define MERGE_FOREIGN_CHANNELS_H

#include "merge/foreign/import.h"
#include "merge/foreign/ties.h"

/* Once workers have ranks and epochs. Rewrites the staged operations, and tells `ties` of each pair
 * unless that is NULL. */
int channels_pair(struct import *import, struct ties *ties, struct error *err);

#endif
