/* Puts clocks on one time scale by their pings, through steps and changes of the reference.
 *
 * The scale is the first reference's clock. Where that steps, or another takes over, the scale goes
 * on by the new readings, shifted and stretched to continue it as seen by the hosts that knew both.
 * What is uncertain about that tie is the same for every host, so it is no error between them. */
#ifndef MERGE_CLOCK_ALIGNMENT_H
#define MERGE_CLOCK_ALIGNMENT_H

#include "base/map.h"
#include "merge/clock/clock_map.h"
#include "merge/clock/ping_log.h"

struct clock_step {
    int64_t size_ns;           /* negative if the clock went back or stood still */
    int64_t first_ns, last_ns; /* on the scale: the stretch where the clock's bound does not hold */
    int64_t error_ns;          /* what holds there instead */
    bool is_unwitnessed;       /* no third clock tells that it was not the reference */
};

/* Set `id`, and the span if there are events; the rest starts as zeroes. */
struct aligned_clock {
    uint64_t id;
    bool used;
    int64_t first_ns, last_ns; /* of its events */
    struct map logs;           /* of pings, by the reference's id */

    /* From alignment_solve(). */
    bool is_tied;
    bool is_reference; /* and the only one, so that it has no error */
    int64_t error_ns;  /* the largest from first_ns to last_ns, outside the steps' stretches */
    int64_t drift_ppb; /* positive if the clock is the faster */
    struct clock_map map;
    ARRAY(struct clock_step) steps;
};

void aligned_clock_free(struct aligned_clock *clock);

/* In any order. False when out of memory. */
bool aligned_clock_add_ping(struct aligned_clock *clock, uint64_t reference, struct ping ping);

/* Call it once. `clocks` holds pointers to aligned clocks, by id. If nobody pinged *reference, one
 * that was pinged takes its place. False when out of memory. */
bool alignment_solve(const struct map *clocks, uint64_t *reference);

#endif
