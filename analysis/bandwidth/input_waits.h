/* Sums how long operations waited for data from another device or host, by operation name and by
 * where the data came from. It covers receives, collectives, remote fetches and unified-memory
 * stalls. Not thread-safe. */
#ifndef ANALYSIS_BANDWIDTH_INPUT_WAITS_H
#define ANALYSIS_BANDWIDTH_INPUT_WAITS_H

#include "analysis/report/report.h"

/* All zeroes is empty. */
struct input_waits {
    ARRAY(struct wait_row) rows;
    struct map by_key;
    struct string_table origins;
    int64_t fetches_without_owner;
};

void input_waits_free(struct input_waits *waits);

/* Call these for every event and every match. Each wait is counted by exactly one of the two. */
int input_waits_add_event(struct input_waits *waits, const struct trace *trace,
                          const struct event *event, struct error *err);
int input_waits_add_match(struct input_waits *waits, const struct trace *trace,
                          const struct match *match, struct error *err);

/* Appends the table "input_waits" to the result. Add nothing afterwards. */
void input_waits_write(struct input_waits *waits, struct report *report);

#endif
