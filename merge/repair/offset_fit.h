/* What paired operations say of the clocks that timed them.
 *
 * No rank ends an all-reduce before all have begun, and no message arrives before it was sent, so
 * each pair is a ping, and together they enclose a corridor. Ranks also end such a collective at
 * nearly the same time, which gives a much better estimate than the corridor's middle, but no
 * bound. The estimate is therefore kept inside the corridor, and its error is the distance to the
 * farther wall. */
#ifndef MERGE_REPAIR_OFFSET_FIT_H
#define MERGE_REPAIR_OFFSET_FIT_H

#include "merge/read/import/import.h"

/* All zeroes is empty. */
struct clock_links {
    ARRAY(struct clock_link) all;
    struct map by_pair;
};

/* Of one clock, `from`, against another. Clocks are the caller's numbers. */
struct clock_link {
    size_t from, to;
    struct offset_bounds *corridor;
    int64_t low_ns, high_ns;          /* the tightest bounds; INT64_MIN and INT64_MAX without any */
    ARRAY(struct tie_sample) samples; /* every `stride`th */
    uint64_t seen, stride;
    bool is_guess; /* its pairs may be wrong, so it bounds nothing */
};

struct clock_link_fit {
    struct clock_line line;
    int64_t error_ns; /* UNKNOWN if the offset is bounded on one side only, or by a guess */
    bool shows_drift;
};

void clock_links_free(struct clock_links *ties);

/* `first` is the send of a message. These return false when out of memory. */
bool clock_links_add(struct clock_links *ties, size_t first_clock, const struct operation *first,
                     size_t other_clock, const struct operation *other, bool is_guess);

/* For the times of `from` between first_ns and last_ns. */
bool clock_link_fit(struct clock_link *tie, int64_t first_ns, int64_t last_ns,
                    struct clock_link_fit *fit);

int64_t clock_line_apply(const struct clock_line *line, int64_t time_ns);

#endif
