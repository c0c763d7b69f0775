/* Internal to alignment.h: divides time into intervals in which no clock stepped, and places those
 * on one time scale.
 *
 * - A reference interval is a time in which one clock was the reference and did not step. Most runs
 *   have only one. A new one begins when the collector's clock steps or the collector moves.
 * - A clock interval is a part of a reference interval in which one clock did not step. Its pings
 *   bound that clock's offset against that reference.
 * - A handover continues the time scale from one reference interval into the next.
 *
 * intervals.c finds the intervals, drift.c estimates drift, and reference_change.c computes the
 * handovers. Running out of memory sets `failed`; check it once, at the end. */
#ifndef MERGE_CLOCK_INTERVALS_H
#define MERGE_CLOCK_INTERVALS_H

#include "base/clock.h"
#include "merge/clock/alignment.h"
#include "merge/clock/offset_bounds.h"

#define NO_REF SIZE_MAX

/* Pings over this long a time measure a drift as well as it can be known. */
#define INTERVALS_BASELINE_NS (10 * NS_PER_S)

struct reference_interval {
    uint64_t reference;        /* the clock's id */
    int64_t first_ns, last_ns; /* the reference's readings at its first and last ping */
    size_t stepped_from; /* the previous one, if a step of the reference ended that; or NO_REF */

    /* Once it is aligned, a reading r is scale_ns + (r - origin_ns) * (1 + drift) on the scale. */
    bool is_aligned;
    int64_t origin_ns, scale_ns;
    double drift;

    /* The reference interval that it was aligned with, or NO_REF; the time of that handover on the
     * scale; and the handover's errors in offset and in drift. */
    size_t parent;
    int64_t handover_ns;
    double handover_error_ns, drift_error;
};

struct clock_interval {
    struct aligned_clock *clock;
    size_t ref;                /* the index of its reference interval */
    struct ping_run run;       /* empty if the clock is the reference itself */
    int64_t first_ns, last_ns; /* the clock's readings */
    size_t log, order; /* the number of the run's ping log, from 1, and its position there */
    int64_t jump_ns, jump_error_ns; /* the offset's jump since the log's previous interval */
    struct offset_bounds *bounds;   /* owned; NULL if the clock is the reference itself */
};

/* Whether it is too short to measure drift. */
static inline bool interval_is_short(const struct clock_interval *interval)
{
    return interval->bounds && interval->last_ns - interval->first_ns < INTERVALS_BASELINE_NS;
}

struct intervals {
    ARRAY(struct reference_interval) refs;
    ARRAY(struct clock_interval) intervals; /* by clock, then by first_ns, once all are found */
    bool failed;                            /* out of memory */
};

void intervals_free(struct intervals *set);

/* Fills an empty set from the pings of `clocks`, a map of struct aligned_clock pointers. */
void intervals_find(struct intervals *set, const struct map *clocks);

/* Makes the reference interval `root` the time scale, and aligns every other one that some chain of
 * clocks connects to it. */
void intervals_hand_over(struct intervals *set, size_t root);

/* Fits an interval's bounds for the readings from first_ns to last_ns, and returns the error there.
 * This replaces its previous fit. */
struct offset_bounds_fit intervals_fit(struct intervals *set, const struct clock_interval *interval,
                                       int64_t first_ns, int64_t last_ns);

/* Converts a reading of the reference to the time scale. It is unchanged while `ref` is not
 * aligned. */
int64_t intervals_to_scale(const struct reference_interval *ref, int64_t reference_ns);

struct time_estimate {
    int64_t time_ns, error_ns;
};

/* Converts a reading of the interval's clock to the time scale, extrapolating if it lies outside
 * the interval. This replaces the interval's previous fit. */
struct time_estimate intervals_estimate(struct intervals *set,
                                        const struct clock_interval *interval, int64_t time_ns);

/* Measures the drift of the time scale against the interval's clock, at the end of the interval
 * that faces `other`, which is another interval of that clock. */
struct offset_drift intervals_drift_near(struct intervals *set,
                                         const struct clock_interval *interval,
                                         const struct clock_interval *other);

/* Gives short intervals the drift that was measured for the same clocks elsewhere. Call it before
 * intervals_hand_over(). */
void intervals_share_drift(struct intervals *set);

static inline int64_t midway(int64_t a_ns, int64_t b_ns)
{
    return a_ns + (b_ns - a_ns) / 2;
}

#endif
