/* Maps one clock onto the reference, with a bound on the error.
 *
 * The offset is the reference's time minus the clock's. Each ping bounds it from above at one
 * instant and from below at another. Since a crystal's drift changes only slowly, the offset cannot
 * stray far from the line between two such bounds either, so together they enclose a corridor. The
 * mapping follows its middle, and the error is its half-width. Delay only loosens a bound, and
 * loose bounds drop out; nothing is averaged. */
#ifndef MERGE_CLOCK_OFFSET_BOUNDS_H
#define MERGE_CLOCK_OFFSET_BOUNDS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What is assumed of any two clocks. Where the pings contradict the first, it is relaxed, and the
 * contradiction is added to the error. */
#define OFFSET_BOUNDS_WANDER_PPM_PER_S 0.05
#define OFFSET_BOUNDS_MAX_DRIFT_PPM 1000.0

/* The same in nanoseconds. */
#define OFFSET_BOUNDS_WANDER (OFFSET_BOUNDS_WANDER_PPM_PER_S * 1e-15)
#define OFFSET_BOUNDS_MAX_DRIFT (OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6)

struct offset_bounds_point {
    double time, offset;
};

/* With `time` between them, the most that the offset can be if it is at most `a` and `b`. Beyond
 * `b`, the most if it is at least `a` and at most `b`. */
static inline double offset_bounds_reach(struct offset_bounds_point a, struct offset_bounds_point b,
                                         double time, double wander)
{
    double line = a.offset + (b.offset - a.offset) * (time - a.time) / (b.time - a.time);
    return line + wander / 2 * fabs((time - a.time) * (time - b.time));
}

/* For a time in which neither clock steps; merge/clock/alignment.h joins several. */
struct offset_bounds;

/* NULL when out of memory, as are the false results below. */
struct offset_bounds *offset_bounds_create(void);
void offset_bounds_destroy(struct offset_bounds *corridor);

/* In any order. `sent` and `returned` are the clock's, the others the reference's. */
bool offset_bounds_add_ping(struct offset_bounds *corridor, int64_t sent_ns, int64_t received_ns,
                            int64_t answered_ns, int64_t returned_ns);

/* One half of a ping: at the clock's time_ns, the offset was at most, or at least, offset_ns. */
bool offset_bounds_add_bound(struct offset_bounds *corridor, bool is_upper, int64_t time_ns,
                             int64_t offset_ns);

/* What the offset gains in each of the clock's nanoseconds, give or take `error`. */
struct offset_bounds_gain {
    double value, error;
};

/* For a gain that is known from elsewhere, and holds throughout the bounds. It narrows the corridor
 * beyond them, where a few that lie close together tell little. */
void offset_bounds_know_gain(struct offset_bounds *corridor, struct offset_bounds_gain gain);

/* Without the above, any that OFFSET_BOUNDS_MAX_DRIFT allows. */
struct offset_bounds_gain offset_bounds_known_gain(const struct offset_bounds *corridor);

struct offset_bounds_fit {
    int64_t error_ns;  /* the largest, from first_ns to last_ns */
    int64_t drift_ppb; /* positive if the clock is the faster */
};

/* Prepares the mapping for the clock's times from first_ns to last_ns. Needs a bound on
 * each side. */
bool offset_bounds_fit(struct offset_bounds *corridor, int64_t first_ns, int64_t last_ns,
                       struct offset_bounds_fit *fit);

/* The corridor's corners after a fit, in the order of time. Its first_ns and last_ns are two. */
struct offset_bounds_corner {
    int64_t time_ns;
    int64_t low_ns, high_ns; /* offsets */
};

size_t offset_bounds_corners(const struct offset_bounds *corridor);
struct offset_bounds_corner offset_bounds_corner(const struct offset_bounds *corridor, size_t i);

/* Never decreases as time_ns grows. Fastest when successive times are close. */
int64_t offset_bounds_apply(struct offset_bounds *corridor, int64_t time_ns);

#endif
