/* The union of intervals of time that come in the order of their starts. Pure. */
#ifndef BASE_COVER_H
#define BASE_COVER_H

#include <stdint.h>

#include "base/array.h"

/* All zeroes is empty, and covers nothing before time 0. */
struct cover {
    int64_t total_ns;
    int64_t until_ns; /* the latest end */
};

/* Moves the latest end past an interval, and returns how much of the interval is new. This is for
 * callers that keep a sum of their own. */
static inline int64_t cover_extend(int64_t *until_ns, int64_t start_ns, int64_t end_ns)
{
    int64_t new_ns = MAX(end_ns - MAX(start_ns, *until_ns), 0);

    *until_ns = MAX(*until_ns, end_ns);
    return new_ns;
}

static inline void cover_add(struct cover *cover, int64_t start_ns, int64_t end_ns)
{
    cover->total_ns += cover_extend(&cover->until_ns, start_ns, end_ns);
}

/* Returns how much is covered before a time, which no interval so far may start after. */
static inline int64_t cover_before(const struct cover *cover, int64_t time_ns)
{
    return cover->total_ns - MAX(cover->until_ns - time_ns, 0);
}

#endif
