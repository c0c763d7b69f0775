/* The table of slow hosts and pairs, each with a transfer that shows it. */
#ifndef ANALYSIS_BANDWIDTH_SLOW_TABLE_H
#define ANALYSIS_BANDWIDTH_SLOW_TABLE_H

#include "analysis/bandwidth/sample.h"

/* `examples` holds nothing else. `src` and `dst` are hosts. */
void slow_table_add(struct spill_buffer *examples, int src, int dst,
                    const struct transfer_sample *sample);

/* Adds "slow_places" to the answer. */
int slow_table_answer(struct spill_buffer *examples, struct report *report, struct error *err);

#endif
