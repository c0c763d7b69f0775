/* What a store's batches say about clocks. */
#ifndef MERGE_READ_STORE_METADATA_CLOCKS_H
#define MERGE_READ_STORE_METADATA_CLOCKS_H

#include "merge/clock/alignment.h"
#include "merge/trace.h"
#include "store/batch.h"

struct metadata_clock {
    struct aligned_clock aligned; /* first, since alignment is given the same map */
    uint32_t host;                /* a name */
    struct clock_pair anchor, latest;
    ARRAY(struct clock_pair) readings; /* spread over the run, since NTP moves the wall clock */
    int64_t reading_gap_ns;
    int64_t shift_ns; /* from metadata_align() */
};

/* All zeroes is empty. */
struct metadata_clocks {
    struct map by_id;
    uint64_t reference; /* the collector's clock, or 0 */
    bool has_collector;
};

void metadata_clocks_free(struct metadata_clocks *clocks);

/* Takes the batch's pings and its reading of the wall clock. Returns its clock, or NULL when out of
 * memory. */
struct metadata_clock *metadata_clocks_take(struct metadata_clocks *clocks,
                                            struct string_table *names, const Ct__Batch *batch);

/* A time of this clock as the trace counts it. */
static inline int64_t metadata_map(struct metadata_clock *clock, int64_t time_ns)
{
    return clock_map_apply(&clock->aligned.map, time_ns) + clock->shift_ns;
}

#endif
