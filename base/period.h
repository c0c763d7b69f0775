/* Finds the period with which a sequence repeats, such as a job's sequence of collectives. Pure. */
#ifndef BASE_PERIOD_H
#define BASE_PERIOD_H

#include <stddef.h>
#include <stdint.h>

#define PERIOD_MAX 8192

/* How many items to ignore at each end of a sequence, where a job is starting up or shutting
 * down. */
static inline size_t period_margin(size_t count)
{
    return count / 6;
}

/* Returns the period that fits a sequence of `count` items best, the shortest if several fit
 * equally, or 0 if none fits. `inner` points to the items after the first margin. At most 2 *
 * PERIOD_MAX of them are read. */
size_t period_find(const uint64_t *inner, size_t count);

#endif
