/* Aligns the hosts of imported traces with the reference, which is the clock of the lowest rank.
 *
 * A host's profiling windows are grouped into epochs. Windows that lie far apart get separate
 * epochs, since NTP moves the clock in between. Epochs are the nodes of a graph whose edges are the
 * clock links of offset_fit.h. Each epoch is aligned along the path from the reference that has the
 * smallest total error, by Dijkstra's algorithm. */
#ifndef MERGE_REPAIR_ALIGN_HOSTS_H
#define MERGE_REPAIR_ALIGN_HOSTS_H

#include "merge/read/import/import.h"

/* Pairs the operations with infer_groups(), and aligns the clocks by them. Ranks must have their
 * hosts. Each process gets its clock line, and each host its method, error and drift. Unless
 * `by_transfers` is set, no clock is shifted. */
int align_hosts(struct import *import, bool by_transfers, struct error *err);

#endif
