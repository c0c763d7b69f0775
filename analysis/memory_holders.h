/* Finds the allocations that were not freed by a device's peak, and what made them. */
#ifndef ANALYSIS_MEMORY_HOLDERS_H
#define ANALYSIS_MEMORY_HOLDERS_H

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
struct memory_holder {
    uint32_t device;
    const char *scope, *op;
    int64_t allocations, bytes;
};

struct memory_holders;

/* Borrows the trace. NULL when out of memory. */
struct memory_holders *memory_holders_create(const struct trace *trace,
                                             const struct sort_budget *budget, int percent);
void memory_holders_destroy(struct memory_holders *holders);

/* Any event, in any order. */
int memory_holders_add_event(struct memory_holders *holders, const struct event *event,
                             struct error *err);

/* Each device's allocations and frees up to its peak, in the order of time. */
int memory_holders_add_allocation(struct memory_holders *holders,
                                  const struct memory_allocation *allocation, struct error *err);

/* The rows come by device, the largest first, and last as long as `holders`. */
int memory_holders_run(struct memory_holders *holders, const struct memory_holder **rows,
                       size_t *count, struct error *err);

#endif
