/* Draws a timeline's counters. A pass that reduces thins them. */
#ifndef MERGE_WRITE_COUNTERS_H
#define MERGE_WRITE_COUNTERS_H

#include "merge/write/destinations.h"

/* For one pass. Set the first two, and free `next_times` afterwards. */
struct counters {
    struct destinations *destinations;
    struct canvas *canvas;
    int64_t named_pid; /* of the last host */

    /* Of the track being written. */
    int64_t allocated_bytes;
    struct map next_times; /* when each counter may have its next value, by name */
};

void counters_start_track(struct counters *counters);

/* Another tool's. */
void counters_draw_kept(struct counters *counters, const struct event *event);

void counters_draw_sample(struct counters *counters, const struct event *event);

/* Allocations come in the order of time, so their sum is the memory in use. */
void counters_draw_memory(struct counters *counters, const struct event *event);

void counters_draw_rates(struct counters *counters, const struct counter *rates, size_t count);

#endif
