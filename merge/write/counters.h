/* Writes a timeline's counters: other tools' counters, host samples, GPU memory and link bandwidth.
 * Under a size limit, it thins out their values. */
#ifndef MERGE_WRITE_COUNTERS_H
#define MERGE_WRITE_COUNTERS_H

#include "merge/write/writer.h"

/* The state for one pass. Set `canvas`, and free `next_times` afterwards. */
struct counter_state {
    struct canvas *canvas;
    int64_t named_pid; /* of the last host whose process has been named */

    /* Of the track that is being written. */
    int64_t allocated_bytes;
    struct map next_times; /* by name: the earliest time for each counter's next value */
};

void counters_start_track(struct counter_state *counters);

/* Writes a value of another tool's counter. */
void counters_draw_kept(struct counter_state *counters, const struct event *event);

void counters_draw_sample(struct counter_state *counters, const struct event *event);

/* Adds an allocation or a free to the track's total, and writes that. They must come in time
 * order. */
void counters_draw_memory(struct counter_state *counters, const struct event *event);

void counters_draw_rates(struct counter_state *counters, const struct rate_counter *rates,
                         size_t count);

#endif
