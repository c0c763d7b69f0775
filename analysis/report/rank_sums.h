/* A sum of times for each pair of a rank and a key, such as a kernel name. All zeroes is empty.
 *
 * Adjacent ranks mostly have the same keys. To save memory in a large job, each block of adjacent
 * ranks shares one hash map, whose entries point to a sum for every rank of the block. */
#ifndef ANALYSIS_REPORT_RANK_SUMS_H
#define ANALYSIS_REPORT_RANK_SUMS_H

#include "base/array.h"
#include "base/map.h"

struct rank_sums {
    unsigned shift;           /* a block has 1 << shift ranks */
    ARRAY(struct map) blocks; /* for each block: key -> index of its first sum */
    ARRAY(int64_t) sums;      /* -1 for a rank without the key */
};

/* Leaves it empty and ready for reuse. */
void rank_sums_free(struct rank_sums *sums);

/* `ranks` is the job's world size. A sum saturates at INT64_MAX. Returns false when out of
 * memory. */
bool rank_sums_add(struct rank_sums *sums, size_t ranks, size_t rank, uint64_t key, int64_t ns);

/* Returns -1 if nothing was added for this rank and key. */
int64_t rank_sums_get(const struct rank_sums *sums, size_t rank, uint64_t key);

/* The keys of the rank's block, which include all of the rank's own. */
const struct map *rank_sums_keys(const struct rank_sums *sums, size_t rank);

/* One more than the highest rank that may have sums. */
static inline size_t rank_sums_end(const struct rank_sums *sums)
{
    return sums->blocks.count << sums->shift;
}

#endif
