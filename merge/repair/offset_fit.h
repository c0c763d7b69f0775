/* Estimates the offset between two hosts' clocks from the operations that were paired between them.
 * Imported traces have no pings, so transfers take their place. Not thread-safe.
 *
 * No rank ends an all-reduce before all have begun, and no message arrives before it is sent. Each
 * pair therefore bounds the offset as a ping does (see merge/clock/offset_bounds.h).
 *
 * Ranks also end such a collective at nearly the same instant. The median difference between the
 * ends is a much better estimate than the middle of the bounds, but guarantees nothing. So the
 * estimate comes from the ends and is kept within the bounds, and its error is the distance to the
 * farther bound. */
#ifndef MERGE_REPAIR_OFFSET_FIT_H
#define MERGE_REPAIR_OFFSET_FIT_H

#include "merge/read/import/import.h"

/* The links between all pairs of clocks, one for each direction. All zeroes is empty. */
struct clock_links {
    ARRAY(struct clock_link) all;
    struct map by_pair;
};

/* The evidence on the offset from clock `from` to clock `to`. The caller numbers the clocks. */
struct clock_link {
    size_t from, to;
    struct offset_bounds *bounds;
    int64_t low_ns, high_ns; /* the tightest bounds; INT64_MIN and INT64_MAX without any */
    ARRAY(struct offset_sample) samples; /* differences of ends; every `stride`th is kept */
    uint64_t seen, stride;
    bool is_guess; /* its pairs may be wrong, so it gives no error bound */
};

struct clock_link_fit {
    struct clock_line line; /* converts the times of `from` to those of `to` */
    int64_t error_ns;       /* UNKNOWN if the offset is bounded on one side only, or by a guess */
    bool shows_drift;
};

void clock_links_free(struct clock_links *links);

/* Adds a pair of operations to the links between their clocks. For a message, `first` is the send.
 * Returns false when out of memory. */
bool clock_links_add(struct clock_links *links, size_t first_clock, const struct comm_op *first,
                     size_t other_clock, const struct comm_op *other, bool is_guess);

/* Fits a line for the times of `from` between first_ns and last_ns. Returns false when out of
 * memory. */
bool clock_link_fit(struct clock_link *link, int64_t first_ns, int64_t last_ns,
                    struct clock_link_fit *fit);

/* Converts a time. The offset is clamped so that the result cannot overflow. */
int64_t clock_line_apply(const struct clock_line *line, int64_t time_ns);

#endif
