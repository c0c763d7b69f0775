/* Lays out a timeline's events, in the order in which they are written. It gives each slice a lane,
 * and finds for each end of another tool's arrow the slice that a viewer will bind it to. */
#ifndef MERGE_WRITE_LAYOUT_H
#define MERGE_WRITE_LAYOUT_H

#include "merge/trace.h"
#include "merge/write/lanes.h"

/* All zeroes is empty. */
struct track_layout {
    /* The result for the last event: its lane, to which the first bound_count points are now
     * bound. */
    int64_t lane;
    size_t bound_count;
    ARRAY(struct event) points; /* the others are waiting for the next slice */

    struct lanes lanes;
    int64_t track_after; /* the index of the current track, plus one */
    int64_t slice_lane, slice_start_ns;
};

void layout_free(struct track_layout *layout);

/* Takes a slice, a mark or an end of an arrow. Returns false when out of memory. */
bool layout_take(struct track_layout *layout, const struct trace *trace, const struct event *event);

#endif
