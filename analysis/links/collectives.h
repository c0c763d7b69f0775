/* Sums the matched collectives by operation, group and size, and computes their bandwidth without
 * the time spent waiting for other ranks. Not thread-safe. */
#ifndef ANALYSIS_LINKS_COLLECTIVES_H
#define ANALYSIS_LINKS_COLLECTIVES_H

#include "analysis/report/report.h"
#include "merge/match/match.h"

/* All zeroes is empty. */
struct collectives {
    ARRAY(struct collective_tally) tallies;
    struct map by_key;
};

void collectives_free(struct collectives *collectives);
int collectives_add(struct collectives *collectives, const struct collective *collective,
                    struct error *err);

/* Fills in the report's `collectives`, with the most transfer time first. */
int collectives_finish(const struct collectives *collectives, struct report *report,
                       struct error *err);

/* The ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines it: how many bytes the
 * busiest link must carry for each byte of the operation. The split sizes of an all-to-all
 * give it exactly. */
double collectives_bus_factor(const struct collective *collective);

#endif
