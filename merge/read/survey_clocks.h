/* What a store's batches say about clocks. */
#ifndef MERGE_READ_SURVEY_CLOCKS_H
#define MERGE_READ_SURVEY_CLOCKS_H

#include "merge/corridor.h"
#include "merge/trace.h"
#include "store/batch.h"

struct survey_clock {
    uint64_t id;
    uint32_t host; /* a name */
    struct clock_pair anchor;
    ARRAY(struct clock_pair) readings; /* spread over the run, since NTP moves the wall clock */
    int64_t reading_gap_ns;
    struct map corridors; /* by the reference's id */

    /* From survey_align(). */
    bool used;
    int64_t first_ns, last_ns; /* of its events */
    struct corridor *corridor; /* borrowed; without one, only shift_ns applies */
    int64_t shift_ns;
};

/* All zeroes is empty. */
struct survey_clocks {
    struct map by_id;
    uint64_t reference; /* the collector's clock, or 0 */
    bool has_collector;
};

void survey_clocks_free(struct survey_clocks *clocks);

/* Takes the batch's pings and its reading of the wall clock. Returns its clock, or NULL when out of
 * memory. */
struct survey_clock *survey_clocks_take(struct survey_clocks *clocks, struct names *names,
                                        const Ct__Batch *batch);

/* A time of this clock as the trace counts it. */
static inline int64_t survey_map(const struct survey_clock *clock, int64_t time_ns)
{
    return (clock->corridor ? corridor_apply(clock->corridor, time_ns) : time_ns) + clock->shift_ns;
}

#endif
