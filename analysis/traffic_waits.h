/* How long each operation, by name, waited for input from another device or host. */
#ifndef ANALYSIS_TRAFFIC_WAITS_H
#define ANALYSIS_TRAFFIC_WAITS_H

#include "analysis/report.h"

struct wait_row;

/* All zeroes is empty. */
struct traffic_waits {
    ARRAY(struct wait_row) rows;
    struct map by_key;
    struct names origins;
    int64_t fetches_without_owner;
};

void traffic_waits_free(struct traffic_waits *waits);

/* Give it every event and every match. Each wait is counted by only one of them. */
int traffic_waits_add_event(struct traffic_waits *waits, const struct trace *trace,
                            const struct event *event, struct error *err);
int traffic_waits_add_match(struct traffic_waits *waits, const struct trace *trace,
                            const struct match *match, struct error *err);

/* Adds "input_waits" to the answer. Nothing may be added afterwards. */
void traffic_waits_answer(struct traffic_waits *waits, struct report *report);

#endif
