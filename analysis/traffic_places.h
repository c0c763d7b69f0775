/* The table of slow hosts and pairs, each with a transfer that shows it. */
#ifndef ANALYSIS_TRAFFIC_PLACES_H
#define ANALYSIS_TRAFFIC_PLACES_H

#include "analysis/traffic_sample.h"

/* All zeroes is empty. */
struct traffic_places {
    struct map examples; /* by pair of hosts */
};

void traffic_places_free(struct traffic_places *places);

/* `src` and `dst` are hosts. */
int traffic_places_add(struct traffic_places *places, int src, int dst,
                       const struct traffic_sample *sample, struct error *err);

/* Adds "slow_places" to the answer. */
int traffic_places_answer(const struct traffic_places *places, struct report *report,
                          struct error *err);

#endif
