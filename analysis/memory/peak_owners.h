/* Finds the allocations that were not freed by a device's peak, and what made them. */
#ifndef ANALYSIS_MEMORY_PEAK_OWNERS_H
#define ANALYSIS_MEMORY_PEAK_OWNERS_H

#include "merge/trace.h"

struct memory_allocation {
    int64_t at_ns;
    int64_t bytes; /* negative if freed */
    int64_t address;
    uint32_t device; /* the caller's number for it */
    uint32_t track;
    bool has_thread; /* else any of the rank's may have made it */
};

/* The names are empty where they are unknown. */
struct peak_owner {
    uint32_t device;
    const char *scope, *op;
    int64_t allocations, bytes;
};

struct peak_owners;

/* Borrows the trace. NULL when out of memory. */
struct peak_owners *peak_owners_create(const struct trace *trace, const struct sort_budget *budget,
                                       int percent);
void peak_owners_destroy(struct peak_owners *holders);

/* Any event, in any order. */
int peak_owners_add_event(struct peak_owners *holders, const struct event *event,
                          struct error *err);

/* Each device's allocations and frees up to its peak, in the order of time. */
int peak_owners_add_allocation(struct peak_owners *holders,
                               const struct memory_allocation *allocation, struct error *err);

/* The rows come by device, the largest first, and last as long as `holders`. */
int peak_owners_run(struct peak_owners *holders, const struct peak_owner **rows, size_t *count,
                    struct error *err);

#endif
