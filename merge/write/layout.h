/* Follows a timeline's events in the order in which they are written. It gives each slice its lane,
 * and each point of another tool's arrow the slice that a viewer will bind it to. */
#ifndef MERGE_WRITE_LAYOUT_H
#define MERGE_WRITE_LAYOUT_H

#include "merge/trace.h"
#include "merge/write/lanes.h"

/* All zeroes is empty. */
struct layout {
    /* The outcome of the last event: the first bound_count points now lie on `lane`. */
    int64_t lane;
    size_t bound_count;
    ARRAY(struct event) points; /* the rest wait for the next slice */

    struct lanes lanes;
    int64_t track_after; /* the track's number plus one */
    int64_t slice_lane, slice_start_ns;
};

void layout_free(struct layout *placer);

/* Takes a slice, a mark or a point. False when out of memory. */
bool layout_take(struct layout *placer, const struct trace *trace, const struct event *event);

#endif
