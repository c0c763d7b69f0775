/* The table of slow hosts and pairs, each with a transfer that shows it. */
#ifndef ANALYSIS_TRAFFIC_PLACES_H
#define ANALYSIS_TRAFFIC_PLACES_H

#include "analysis/traffic_sample.h"

/* `examples` holds nothing else. `src` and `dst` are hosts. */
void traffic_places_add(struct scratch *examples, int src, int dst,
                        const struct traffic_sample *sample);

/* Adds "slow_places" to the answer. */
int traffic_places_answer(struct scratch *examples, struct report *report, struct error *err);

#endif
