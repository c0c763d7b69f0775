/* What each rank was doing over time, as unions of intervals: one sweep in the order of time gives
 * its GPU totals and its waiting, and tells whether it kept a transfer going. */
#ifndef ANALYSIS_LINKS_OCCUPANCY_H
#define ANALYSIS_LINKS_OCCUPANCY_H

#include "analysis/links/links.h"

enum activity {
    ACTIVITY_IN_LIBRARY,   /* some thread is inside an MPI call */
    ACTIVITY_AWAITING,     /* an operation has begun whose partner has not */
    ACTIVITY_GPU_AWAITING, /* the same on a GPU or a library's own thread, which does no more */
    ACTIVITY_COMPUTE,
    ACTIVITY_COMM,
    ACTIVITY_GPU_MEMORY,
    ACTIVITY_COUNT,
};

struct occupancy;

/* NULL when out of memory. */
struct occupancy *occupancy_create(const struct sort_budget *budget, int percent);
void occupancy_destroy(struct occupancy *occupancy);

int occupancy_add(struct occupancy *occupancy, uint32_t rank, enum activity activity,
                  int64_t start_ns, int64_t end_ns, struct error *err);

/* `holder` began to release an exclusive lock on a window of `owner`. Until then, the gets and puts
 * of other ranks there were waiting. */
int occupancy_add_release(struct occupancy *occupancy, uint32_t owner, uint32_t holder,
                          int64_t time_ns, struct error *err);

/* The sample is passed on to the links, as attended if from its start until until_ns the rank was
 * outside the library for no more than its allowance. */
int occupancy_check(struct occupancy *occupancy, uint32_t rank, int64_t until_ns,
                    const struct link_sample *sample, struct error *err);

/* Fills in the unions and wait_ns of the ranks that had any activity. */
int occupancy_run(struct occupancy *occupancy, struct rank_totals *ranks, struct links *links,
                  struct error *err);

#endif
