/* Who is who in other tools' traces: by their content, then their files' names, unless the user
 * says otherwise. */
#ifndef MERGE_REPAIR_ASSIGN_RANKS_H
#define MERGE_REPAIR_ASSIGN_RANKS_H

#include "merge/read/common/reader.h"
#include "merge/read/import/import.h"

/* For a source of one worker: fills in what its content left open. */
void assign_ranks_by_name(struct import *import, const struct source *source);

/* A key for words such as node1, hostA and gpu_3 in its name and its folder's; 0 without any. */
uint64_t assign_ranks_site(const struct source *source);

/* Gives each worker of the chosen run a rank, and the trace those ranks and their hosts. Ranks that
 * the trace has already keep theirs. */
int assign_ranks_ranks(struct import *import, const struct input_request *request,
                       struct error *err);

#endif
