/* Bounds the offset between a clock and the reference over a time in which neither steps, and
 * estimates it with a guaranteed error. Not thread-safe.
 *
 * The offset is the reference's time minus the clock's. A ping cannot arrive before it was sent,
 * which gives an upper bound on the offset at that instant. Its answer gives a lower bound in the
 * same way.
 *
 * The offset's slope is the drift, and a crystal's drift changes only slowly; that rate of change
 * is called wander. So between two upper bounds the offset cannot rise far above the straight line
 * that joins them, and likewise for lower bounds. Together the pings enclose a band. The estimate
 * follows the middle of the band, and the error is its half-width.
 *
 * Network delay only loosens a bound, and loose bounds are discarded. Nothing is averaged, so
 * congestion does not move the estimate. */
#ifndef MERGE_CLOCK_OFFSET_BOUNDS_H
#define MERGE_CLOCK_OFFSET_BOUNDS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The limits on wander and drift that are assumed of any two clocks. If the pings contradict the
 * first, it is relaxed, and the size of the contradiction is added to the error. */
#define OFFSET_BOUNDS_WANDER_PPM_PER_S 0.05
#define OFFSET_BOUNDS_MAX_DRIFT_PPM 1000.0

/* The same limits with nanoseconds as the unit of time. */
#define OFFSET_BOUNDS_WANDER (OFFSET_BOUNDS_WANDER_PPM_PER_S * 1e-15)
#define OFFSET_BOUNDS_MAX_DRIFT (OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6)

struct offset_point {
    double time, offset;
};

/* Returns the highest that the offset can be at `time`. Between `a` and `b`, both must be upper
 * bounds. Beyond `b`, `a` must be a lower bound and `b` an upper one. */
static inline double offset_bounds_reach(struct offset_point a, struct offset_point b, double time,
                                         double wander)
{
    double line = a.offset + (b.offset - a.offset) * (time - a.time) / (b.time - a.time);
    return line + wander / 2 * fabs((time - a.time) * (time - b.time));
}

struct offset_bounds;

/* Returns NULL when out of memory. The functions below return false in that case. */
struct offset_bounds *offset_bounds_create(void);
void offset_bounds_destroy(struct offset_bounds *bounds);

/* Adds a ping, in any order. sent_ns and returned_ns are the clock's readings, and the others are
 * the reference's. */
bool offset_bounds_add_ping(struct offset_bounds *bounds, int64_t sent_ns, int64_t received_ns,
                            int64_t answered_ns, int64_t returned_ns);

/* Adds a single bound: at the clock's time_ns, the offset was at most, or at least, offset_ns. */
bool offset_bounds_add_bound(struct offset_bounds *bounds, bool is_upper, int64_t time_ns,
                             int64_t offset_ns);

/* The slope of the offset against the clock's time, give or take `error`. It is positive if the
 * reference is the faster, which is the opposite sign of a drift_ppb. */
struct offset_drift {
    double value, error;
};

/* Supplies a drift that is known from elsewhere and holds during all the bounds. It narrows the
 * band before the first bound and after the last, where a few bounds close together say little. */
void offset_bounds_set_drift(struct offset_bounds *bounds, struct offset_drift drift);

/* Returns the drift that was set, or else 0 with an error of OFFSET_BOUNDS_MAX_DRIFT. */
struct offset_drift offset_bounds_drift(const struct offset_bounds *bounds);

struct offset_bounds_fit {
    int64_t error_ns;  /* the largest, from first_ns to last_ns */
    int64_t drift_ppb; /* positive if the clock is the faster */
};

/* Computes the band for the clock's times from first_ns to last_ns. The functions below use the
 * latest fit. It needs at least one upper and one lower bound. */
bool offset_bounds_fit(struct offset_bounds *bounds, int64_t first_ns, int64_t last_ns,
                       struct offset_bounds_fit *fit);

/* The band at one of its corners. Corners are in order of time, and include the fit's first_ns and
 * last_ns. */
struct offset_bounds_corner {
    int64_t time_ns;
    int64_t low_ns, high_ns; /* offsets */
};

size_t offset_bounds_corners(const struct offset_bounds *bounds);
struct offset_bounds_corner offset_bounds_corner(const struct offset_bounds *bounds, size_t i);

/* Converts a reading of the clock to the reference's time. The result never decreases as time_ns
 * grows. Fastest when successive times are close. */
int64_t offset_bounds_apply(struct offset_bounds *bounds, int64_t time_ns);

#endif
