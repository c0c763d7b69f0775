/* Works out what each rank was doing over time, by one sweep over its intervals in order of time.
 * Overlapping intervals count once.
 *
 * The sweep gives each rank's compute, communication, overlap, idle and wait totals. It also checks
 * whether the rank stayed inside MPI during a transfer: MPI makes progress only inside its calls,
 * so a transfer that was left alone does not measure the link. Memory is bounded, since the sort
 * spills to disk. Not thread-safe. */
#ifndef ANALYSIS_LINKS_OCCUPANCY_H
#define ANALYSIS_LINKS_OCCUPANCY_H

#include "analysis/links/links.h"

enum activity {
    ACTIVITY_IN_LIBRARY,   /* some thread is inside an MPI call, or blocked in Gloo */
    ACTIVITY_AWAITING,     /* an operation of those awaits its partner; counts inside the library */
    ACTIVITY_GPU_AWAITING, /* the same on a GPU or a library's own thread; always counts */
    ACTIVITY_UNRECORDED,   /* CUPTI recorded no kernels, so the GPU is not known to be idle */
    ACTIVITY_COMPUTE,      /* a kernel that does not communicate */
    ACTIVITY_COMM,         /* a kernel that does */
    ACTIVITY_GPU_MEMORY,   /* a copy or memset */
    ACTIVITY_COUNT,
};

struct occupancy;

/* Uses `percent` of the budget's memory. Returns NULL when out of memory. */
struct occupancy *occupancy_create(const struct sort_budget *budget, int percent);
void occupancy_destroy(struct occupancy *occupancy);

/* Intervals, releases and checks may be added in any order. */
int occupancy_add(struct occupancy *occupancy, uint32_t rank, enum activity activity,
                  int64_t start_ns, int64_t end_ns, struct error *err);

/* Records that rank `holder` began to release an exclusive lock on a window of rank `owner`. Until
 * then, other ranks' gets and puts on that window were waiting. */
int occupancy_add_release(struct occupancy *occupancy, uint32_t owner, uint32_t holder,
                          int64_t time_ns, struct error *err);

/* Queues a sample for checking. occupancy_run() passes it on to the links, as `attended` if the
 * rank was outside the library for at most its allowance between its start and until_ns. */
int occupancy_check(struct occupancy *occupancy, uint32_t rank, int64_t until_ns,
                    const struct link_sample *sample, struct error *err);

/* Runs the sweep. Fills in wait_ns and the GPU totals of each rank that had any activity, and adds
 * the checked samples to `links`. */
int occupancy_run(struct occupancy *occupancy, struct rank_totals *ranks, struct links *links,
                  struct error *err);

#endif
