/* Finds the allocations that were still live at each device's peak, and attributes each to the
 * scope and operation that was running when it was made. Memory is bounded, since the sorts spill
 * to disk. Not thread-safe. */
#ifndef ANALYSIS_MEMORY_PEAK_OWNERS_H
#define ANALYSIS_MEMORY_PEAK_OWNERS_H

#include "merge/trace.h"

struct memory_allocation {
    int64_t at_ns;
    int64_t bytes; /* negative if freed */
    int64_t address;
    uint32_t device; /* the caller's number for it */
    uint32_t track;
    bool has_thread; /* `track` is its thread; otherwise any thread of the rank may have made it */
};

/* The live allocations of one scope and operation. A name is empty if it is unknown. */
struct peak_owner {
    uint32_t device;
    const char *scope, *op;
    int64_t allocations, bytes;
};

struct peak_owners;

/* Borrows the trace, and uses `percent` of the budget's memory. Returns NULL when out of memory. */
struct peak_owners *peak_owners_create(const struct trace *trace, const struct sort_budget *budget,
                                       int percent);
void peak_owners_destroy(struct peak_owners *owners);

/* Takes every event, in any order, and keeps the ranges and operations. */
int peak_owners_add_event(struct peak_owners *owners, const struct event *event, struct error *err);

/* Takes each device's allocations and frees up to its peak, in order of time. */
int peak_owners_add_allocation(struct peak_owners *owners,
                               const struct memory_allocation *allocation, struct error *err);

/* Returns the rows by device, largest first. They are valid as long as `owners`. */
int peak_owners_run(struct peak_owners *owners, const struct peak_owner **rows, size_t *count,
                    struct error *err);

#endif
