/* Spreads the slices of one track over lanes, so that on each lane they either nest or do not
 * overlap. Viewers cannot show other overlaps. */
#ifndef MERGE_WRITE_LANES_H
#define MERGE_WRITE_LANES_H

#include <stdint.h>

#include "base/array.h"

/* All zeroes is empty. */
struct lanes {
    ARRAY(struct lane) all;
    size_t used;
    size_t recent; /* the last one used among the lanes past the first FEW_LANES */
    bool nest;
};

struct lane {
    ARRAY(int64_t) open_ends;
};

void lanes_free(struct lanes *lanes);

/* Starts a track. Without `nest`, overlapping slices get separate lanes for as long as there are
 * few lanes, so that it is clear which slice an arrow belongs to. */
void lanes_reset(struct lanes *lanes, bool nest);

/* Returns the lane for a slice, from 0, or -1 when out of memory. Slices must come sorted by start,
 * and the longest first. */
int64_t lanes_place(struct lanes *lanes, int64_t start_ns, int64_t end_ns);

/* Returns a lane on which some slice lasts past time_ns, or -1. `likeliest` is tried first. */
int64_t lanes_find_busy(const struct lanes *lanes, int64_t time_ns, int64_t likeliest);

#endif
