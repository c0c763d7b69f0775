/* Finds the partners of a store's communication kernels that are not NCCL's. No library reports
 * their groups or numbers, so they are paired as those of imported traces are, except that their
 * clocks are already aligned. Memory grows with the number of such kernels on one rank. */
#ifndef MERGE_REPAIR_LIBRARY_KERNELS_H
#define MERGE_REPAIR_LIBRARY_KERNELS_H

#include "merge/selection.h"

/* Reads the source into the sink. Those kernels come last, with the fields for the matcher. */
int library_kernels_pair(struct trace *trace, const struct sort_budget *budget,
                         const struct event_source *source, const struct event_sink *sink,
                         struct error *err);

#endif
