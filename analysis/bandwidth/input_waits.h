/* How long each operation, by name, waited for input from another device or host. */
#ifndef ANALYSIS_BANDWIDTH_INPUT_WAITS_H
#define ANALYSIS_BANDWIDTH_INPUT_WAITS_H

#include "analysis/report/report.h"

struct wait_row;

/* All zeroes is empty. */
struct input_waits {
    ARRAY(struct wait_row) rows;
    struct map by_key;
    struct string_table origins;
    int64_t fetches_without_owner;
};

void input_waits_free(struct input_waits *waits);

/* Give it every event and every match. Each wait is counted by only one of them. */
int input_waits_add_event(struct input_waits *waits, const struct trace *trace,
                          const struct event *event, struct error *err);
int input_waits_add_match(struct input_waits *waits, const struct trace *trace,
                          const struct match *match, struct error *err);

/* Adds "input_waits" to the answer. Nothing may be added afterwards. */
void input_waits_answer(struct input_waits *waits, struct report *report);

#endif
