/* Matched collectives by operation, group and size, with their bandwidth free of waiting. */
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
int collectives_finish(const struct collectives *collectives, struct report *report,
                       struct error *err);

/* Bus bandwidth over algorithm bandwidth, as in nccl-tests. */
double collectives_bus_factor(enum op op, double ranks);

#endif
