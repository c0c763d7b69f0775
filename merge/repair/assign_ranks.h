/* Gives each process in imported traces a rank and a host. The trace's content comes first, then
 * its file name. Processes that still have no rank are numbered in the order of their files.
 * --hosts and --ranks-per-host override the hosts. */
#ifndef MERGE_REPAIR_ASSIGN_RANKS_H
#define MERGE_REPAIR_ASSIGN_RANKS_H

#include "merge/read/common/input_request.h"
#include "merge/read/import/import.h"

/* If the source holds a single process, takes any rank or host that its content lacks from its
 * path. */
void assign_ranks_by_name(struct import *import, const struct import_source *source);

/* Hashes the words that name a machine or device, such as node1, hostA or gpu_3, in the names of
 * the source's file and folder. Returns 0 if there are none. */
uint64_t assign_ranks_site(const struct import_source *source);

/* Gives each process of the chosen run a rank, and adds those ranks and their hosts to the trace.
 * Ranks that the trace already has keep their hosts. Fails if the job is too large or --hosts is
 * invalid. */
int assign_ranks(struct import *import, const struct input_request *request, struct error *err);

#endif
