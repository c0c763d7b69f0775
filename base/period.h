/* Finds the period with which a sequence repeats. Pure. */
#ifndef BASE_PERIOD_H
#define BASE_PERIOD_H

#include <stddef.h>
#include <stdint.h>

#define PERIOD_MAX 8192

/* The ends of a sequence are left out, since a job sets up and winds down there. */
static inline size_t period_margin(size_t count)
{
    return count / 6;
}

/* Of a sequence of `count` signs: the shortest of the periods that fit best, or 0. `inner` has the
 * signs between the two margins, of which the first 2 * PERIOD_MAX are read at most. */
size_t period_find(const uint64_t *inner, size_t count);

#endif
