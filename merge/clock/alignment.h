/* Aligns the hosts' clocks on one time scale, from the pings that each exchanged with a collector.
 * This is the entry point of merge/clock. Not thread-safe.
 *
 * The collector's clock is the reference, and a clock's offset is the reference's time minus its
 * own. The method has four stages:
 *
 * 1. ping_log.h splits each clock's pings wherever they show a step: a sudden jump of either clock,
 *    as when a virtual machine is paused.
 * 2. offset_bounds.h turns each run of pings between steps into an upper and a lower bound on the
 *    offset. The estimate is halfway between them, so the error is at most half their distance.
 * 3. intervals.h handles a reference that steps, or that is replaced because the collector moved to
 *    another host. The time scale is the first reference's clock. Later it continues by the new
 *    readings, shifted and scaled to fit, as measured by a host that saw both. Any error in that
 *    handover is the same for all hosts, so it adds no error between them.
 * 4. alignment.c joins the results into one piecewise linear clock_map.h for each clock. */
#ifndef MERGE_CLOCK_ALIGNMENT_H
#define MERGE_CLOCK_ALIGNMENT_H

#include "base/map.h"
#include "merge/clock/clock_map.h"
#include "merge/clock/ping_log.h"

/* A jump of a clock. */
struct clock_step {
    int64_t size_ns;           /* negative if the clock went back or stood still */
    int64_t first_ns, last_ns; /* on the scale: where the clock's own error_ns does not hold */
    int64_t error_ns;          /* the error bound there */
    bool is_unwitnessed; /* no third clock shows whether this clock or the reference stepped */
};

/* One clock. Start from all zeroes and set `id`. If it has events, also set `used`, first_ns and
 * last_ns. */
struct aligned_clock {
    uint64_t id;
    bool used;
    int64_t first_ns, last_ns; /* the span of its events, in its own readings */
    struct map logs;           /* struct ping_log, by the id of the reference that was pinged */

    /* From alignment_solve(). */
    bool is_aligned;   /* it could be aligned; otherwise ignore the members below */
    bool is_reference; /* it is the only reference, and so has no error */
    int64_t error_ns;  /* the largest from first_ns to last_ns, except around its steps */
    int64_t drift_ppb; /* positive if the clock is the faster */
    struct clock_map map;
    ARRAY(struct clock_step) steps;
};

void aligned_clock_free(struct aligned_clock *clock);

/* Adds a ping to the clock with the id `reference`. Pings may come in any order. Returns false when
 * out of memory. */
bool aligned_clock_add_ping(struct aligned_clock *clock, uint64_t reference, struct ping ping);

/* Aligns all clocks; call it once. `clocks` maps ids to struct aligned_clock pointers. *reference
 * is the id of the preferred reference; if nobody pinged it, it is changed to one that was pinged.
 * Returns false when out of memory. */
bool alignment_solve(const struct map *clocks, uint64_t *reference);

#endif
