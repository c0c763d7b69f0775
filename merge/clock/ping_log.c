#include "merge/clock/ping_log.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/clock/offset_bounds.h"

/* The wander that is allowed when looking for steps. It is far above a crystal's, so that a clock
 * that merely wanders too fast is not reported as stepping. */
#define STEP_WANDER (20 * OFFSET_BOUNDS_WANDER)
#define TOLERANCE_NS 100
#define RECENT_BOUNDS 8

/* With more runs than this the clock is never steady, and all its pings are treated as one run with
 * wide bounds. */
#define MAX_RUNS 1024

/* The log is thinned after this many new pings, but keeps this many on each side of a step. */
#define THIN_EVERY 4096
#define KEPT_BESIDE_STEP 16

/* Thinning leaves no gap longer than this, so that a step which shows only later can still be
 * located closely. */
#define MAX_THINNED_GAP_NS 4e9

/* The latest corners of the upper bounds' hull, or of the negated lower bounds'. */
struct recent_hull {
    struct offset_point points[RECENT_BOUNDS];
    size_t count;
};

/* A ping's upper bound (side 0) or negated lower bound (side 1), relative to the ping `origin`.
 * `direction` is 1, or -1 to run time backwards. */
static struct offset_point bound_of(const struct ping *ping, int side, const struct ping *origin,
                                    int direction)
{
    int64_t time_ns = side ? ping->returned_ns : ping->sent_ns;
    int64_t offset_ns = (side ? ping->answered_ns : ping->received_ns) - time_ns;

    offset_ns -= origin->received_ns - origin->sent_ns;
    return (struct offset_point){(double)(direction * (time_ns - origin->sent_ns)),
                                 (double)(side ? -offset_ns : offset_ns)};
}

static bool is_implied(struct offset_point a, struct offset_point between, struct offset_point b,
                       double wander)
{
    return a.time < between.time && between.time < b.time &&
           between.offset >= offset_bounds_reach(a, b, between.time, wander);
}

static void extend(struct recent_hull *hull, struct offset_point bound)
{
    struct offset_point *points = hull->points;

    while (hull->count >= 2 &&
           is_implied(points[hull->count - 2], points[hull->count - 1], bound, STEP_WANDER))
        hull->count--;
    if (hull->count == RECENT_BOUNDS)
        memmove(points, points + 1, --hull->count * sizeof(bound));
    points[hull->count++] = bound;
}

/* The latest long time without pings. */
struct ping_gap {
    double end, length;
};

/* Whether `bound`, a new bound for the side `other`, contradicts those in `hull`. Across a long gap
 * STEP_WANDER would hide steps too large for the fit to absorb, so it applies only to the gap's
 * first second, and the normal wander to the rest. */
static bool crosses(const struct recent_hull *hull, const struct recent_hull *other,
                    struct offset_point bound, struct ping_gap gap)
{
    double least = -bound.offset - TOLERANCE_NS;

    for (const struct offset_point *near = hull->points; near < hull->points + hull->count;
         near++) {
        double ahead = bound.time - near->time;
        double excess = near->time < gap.end ? (STEP_WANDER - OFFSET_BOUNDS_WANDER) / 2 *
                                                   (gap.length * gap.length - 1e9 * 1e9)
                                             : 0;

        if (least > near->offset + OFFSET_BOUNDS_MAX_DRIFT * fabs(ahead))
            return true;
        for (size_t i = 0; i < other->count && ahead >= 0; i++) {
            struct offset_point far = {other->points[i].time, -other->points[i].offset};

            if (far.time < near->time &&
                least > offset_bounds_reach(far, *near, bound.time, STEP_WANDER) - excess)
                return true;
        }
    }
    return false;
}

/* Counts how many pings are free of contradiction, going from `first` in `direction`. */
static size_t count_agreeing(const struct ping *first, size_t count, int direction)
{
    struct recent_hull hulls[2] = {0};
    struct ping_gap gap = {-INFINITY, 0};
    double latest = 0;

    for (size_t i = 0; i < count; i++) {
        const struct ping *ping = first + direction * (ptrdiff_t)i;
        struct offset_point upper = bound_of(ping, 0, first, direction);
        struct offset_point lower = bound_of(ping, 1, first, direction);

        if (upper.time - latest > MAX_THINNED_GAP_NS)
            gap = (struct ping_gap){fmin(upper.time, lower.time), upper.time - latest};
        latest = upper.time;
        if (crosses(&hulls[0], &hulls[1], lower, gap) || crosses(&hulls[1], &hulls[0], upper, gap))
            return i;
        extend(&hulls[0], upper);
        extend(&hulls[1], lower);
    }
    return count;
}

/* Splits the pings, in their present order, before each one that contradicts its run. */
static bool find_runs(const struct ping_log *log, ping_runs *runs)
{
    runs->count = 0;
    for (size_t at = 0; at < log->pings.count && runs->count <= MAX_RUNS;) {
        struct ping_run run = {&log->pings.items[at], 0};

        run.count = count_agreeing(run.pings, log->pings.count - at, 1);
        if (!ARRAY_PUSH(*runs, run))
            return false;
        at += run.count;
    }
    return true;
}

static int by_clock(const void *left, const void *right)
{
    return COMPARE(((const struct ping *)left)->sent_ns, ((const struct ping *)right)->sent_ns);
}

static int by_reference(const void *left, const void *right)
{
    return COMPARE(((const struct ping *)left)->received_ns,
                   ((const struct ping *)right)->received_ns);
}

/* Puts the pings in their true order and finds the runs. If one clock went back, only the other
 * gives that order. This takes the order with fewer steps, or else the one in which less time
 * passed. If the step is as long as the whole run, only the order in which the pings were added can
 * decide. */
static bool sort_into_runs(struct ping_log *log, ping_runs *runs)
{
    ARRAY_SORT(log->pings, by_clock);
    if (!find_runs(log, runs))
        return false;
    if (runs->count <= 1)
        return true;
    const struct ping *first = log->pings.items, *last = first + log->pings.count - 1;
    int64_t span_ns = last->sent_ns - first->sent_ns;
    size_t count = runs->count;

    ARRAY_SORT(log->pings, by_reference);
    if (!find_runs(log, runs))
        return false;
    int64_t shorter_ns = span_ns - (last->received_ns - first->received_ns);
    bool is_likelier = llabs(shorter_ns) < NS_PER_S / 2 ? log->descents > 0 : shorter_ns > 0;

    if (runs->count != count ? runs->count < count : is_likelier)
        return true;
    ARRAY_SORT(log->pings, by_clock);
    return find_runs(log, runs);
}

/* Ends each run at the last ping that contradicts the next run. Later pings could belong to
 * either. */
static void trim_runs(ping_runs *runs)
{
    for (size_t i = runs->count; i-- > 1;) {
        struct ping_run *before = &runs->items[i - 1], after = runs->items[i];
        size_t both = (size_t)(after.pings - before->pings) + after.count;
        size_t left = both - count_agreeing(&after.pings[after.count - 1], both, -1);

        if (left)
            before->count = MIN(before->count, left);
    }
}

static bool split(struct ping_log *log, ping_runs *runs)
{
    if (!sort_into_runs(log, runs))
        return false;
    if (runs->count > MAX_RUNS) {
        runs->items[0].count = log->pings.count;
        runs->count = 1;
    }
    trim_runs(runs);
    return true;
}

/* Sets `needed` for the pings that form one side's hull. `hull` is scratch space for run.count
 * indices. */
static void mark_hull(struct ping_run run, int side, size_t *hull, bool *needed)
{
    size_t count = 0;

    for (size_t i = 0; i < run.count; i++) {
        struct offset_point bound = bound_of(&run.pings[i], side, run.pings, 1);

        for (; count >= 2; count--) {
            struct offset_point a = bound_of(&run.pings[hull[count - 2]], side, run.pings, 1);

            if (bound.time - a.time > MAX_THINNED_GAP_NS ||
                !is_implied(a, bound_of(&run.pings[hull[count - 1]], side, run.pings, 1), bound,
                            OFFSET_BOUNDS_WANDER))
                break;
        }
        hull[count++] = i;
    }
    while (count)
        needed[hull[--count]] = true;
}

/* Drops the pings that are on neither hull and not next to a step. */
static bool thin(struct ping_log *log)
{
    if (!log->pings.count)
        return true;
    bool *needed = malloc(log->pings.count);
    size_t *hull = malloc(log->pings.count * sizeof(*hull));
    ping_runs runs = {0};
    bool done = needed && hull && split(log, &runs);

    if (done) {
        memset(needed, true, log->pings.count);
        for (const struct ping_run *run = runs.items; run < ARRAY_END(runs); run++) {
            bool *marks = needed + (run->pings - log->pings.items);

            for (size_t i = KEPT_BESIDE_STEP; i + KEPT_BESIDE_STEP < run->count; i++)
                marks[i] = false;
            mark_hull(*run, 0, hull, marks);
            mark_hull(*run, 1, hull, marks);
        }
        log->thinned = 0;
        for (size_t i = 0; i < log->pings.count; i++) {
            if (needed[i])
                log->pings.items[log->thinned++] = log->pings.items[i];
        }
        log->pings.count = log->thinned;
    }
    free(needed);
    free(hull);
    free(runs.items);
    return done;
}

bool ping_log_add(struct ping_log *log, struct ping ping)
{
    int64_t away_ns = ping.returned_ns - ping.sent_ns;
    int64_t held_ns = ping.answered_ns - ping.received_ns;

    /* Ignore a ping during which a clock stepped. */
    if (held_ns < 0 || (double)held_ns > (double)away_ns * (1 + OFFSET_BOUNDS_MAX_DRIFT))
        return true;
    if (log->pings.count) {
        const struct ping *previous = ARRAY_END(log->pings) - 1;

        log->descents +=
            (ping.sent_ns < previous->sent_ns) - (ping.received_ns < previous->received_ns);
    }
    if (log->pings.count >= log->thinned + MAX(log->thinned / 2, THIN_EVERY) && !thin(log))
        return false;
    return ARRAY_PUSH(log->pings, ping);
}

/* Drops each ping that agrees with neither neighbour, since it has a bad timestamp. Returns whether
 * there was one. */
static bool drop_strays(struct ping_log *log, const ping_runs *runs)
{
    size_t before = log->pings.count;

    for (size_t i = runs->count ? runs->count - 1 : 0; i-- > 1;) {
        size_t at = (size_t)(runs->items[i].pings - log->pings.items);

        if (runs->items[i].count == 1)
            memmove(&log->pings.items[at], &log->pings.items[at + 1],
                    (--log->pings.count - at) * sizeof(struct ping));
    }
    return log->pings.count < before;
}

bool ping_log_split(struct ping_log *log, ping_runs *runs)
{
    return split(log, runs) && (!drop_strays(log, runs) || split(log, runs));
}
