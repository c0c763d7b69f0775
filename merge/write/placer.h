/* Follows a timeline's events in the order in which they are written. It gives each slice its lane,
 * and each point of another tool's arrow the slice that a viewer will bind it to. */
#ifndef MERGE_WRITE_PLACER_H
#define MERGE_WRITE_PLACER_H

#include "merge/trace.h"
#include "merge/write/lanes.h"

/* All zeroes is empty. */
struct placer {
    /* The outcome of the last event: the first bound_count points now lie on `lane`. */
    int64_t lane;
    size_t bound_count;
    ARRAY(struct event) points; /* the rest wait for the next slice */

    struct lanes lanes;
    int64_t track_after; /* the track's number plus one */
    int64_t slice_lane, slice_start_ns;
};

void placer_free(struct placer *placer);

/* Takes a slice, a mark or a point. False when out of memory. */
bool placer_take(struct placer *placer, const struct trace *trace, const struct event *event);

#endif
