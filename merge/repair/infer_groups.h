/* Works out which ranks communicate with each other in imported traces, and numbers their
 * operations so that partners share a group and a sequence number. The matcher then treats them
 * like the probe's own events.
 *
 * Operation lists that could hold partners form a channel: those of one named group, of one
 * direction of messages between two ranks, or all of one library whose group is unknown. In each
 * channel one rank leads, and pairing.h pairs every other rank with it. Where the group is unknown,
 * group_search.h finds it. Messages come last, so that they can use what the
 * collectives show about clocks and step numbers. */
#ifndef MERGE_REPAIR_INFER_GROUPS_H
#define MERGE_REPAIR_INFER_GROUPS_H

#include "merge/repair/offset_fit.h"

/* Rewrites the staged operations with their groups and numbers. Processes must have ranks. Unless
 * `links` is NULL, they must also have epochs, and each pair between two hosts is added to
 * `links`. */
int infer_groups(struct import *import, struct clock_links *links, struct error *err);

#endif
