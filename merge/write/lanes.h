/* Spreads one track's slices over lanes, so that those on a lane nest or follow each other. */
#ifndef MERGE_WRITE_LANES_H
#define MERGE_WRITE_LANES_H

#include <stdint.h>

#include "base/array.h"

/* All zeroes is empty. */
struct lanes {
    ARRAY(struct lane) all;
    size_t used;
    size_t recent; /* of the lanes past the first few */
    bool nest;
};

struct lane {
    ARRAY(int64_t) open_ends;
};

void lanes_free(struct lanes *lanes);

/* Starts a track. Without `nest`, slices that overlap lie side by side while there are few lanes,
 * so that an arrow can only mean one of them. */
void lanes_reset(struct lanes *lanes, bool nest);

/* Slices come by start, longest first. Returns the lane, counted from 0, or -1 without memory. */
int64_t lanes_place(struct lanes *lanes, int64_t start_ns, int64_t end_ns);

/* A lane on which a slice placed so far lasts past time_ns, or -1. `likeliest` is tried first. */
int64_t lanes_find_busy(const struct lanes *lanes, int64_t time_ns, int64_t likeliest);

#endif
