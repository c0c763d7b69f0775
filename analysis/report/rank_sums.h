/* A sum of times for each rank and key, such as a name. Neighbouring ranks mostly have the same
 * keys, so in a large job they share the entries of one map. All zeroes is empty. */
#ifndef ANALYSIS_REPORT_RANK_SUMS_H
#define ANALYSIS_REPORT_RANK_SUMS_H

#include "base/array.h"
#include "base/map.h"

struct rank_sums {
    unsigned shift;           /* two to this power of ranks are neighbours */
    ARRAY(struct map) places; /* by neighbourhood, and then by key: where its sums begin */
    ARRAY(int64_t) sums;      /* -1 for a rank that has none */
};

/* It is then empty. */
void rank_sums_free(struct rank_sums *sums);

/* `ranks` is the job's number of them. A sum stops at INT64_MAX. False when out of memory. */
bool rank_sums_add(struct rank_sums *sums, size_t ranks, size_t rank, uint64_t key, int64_t ns);

/* -1 if nothing was added. */
int64_t rank_sums_get(const struct rank_sums *sums, size_t rank, uint64_t key);

/* Has all the keys of the rank, and perhaps others. */
const struct map *rank_sums_keys(const struct rank_sums *sums, size_t rank);

/* No rank from this one on has any. */
static inline size_t rank_sums_end(const struct rank_sums *sums)
{
    return sums->places.count << sums->shift;
}

#endif
