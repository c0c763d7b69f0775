#include "merge/clock/offset_bounds.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* How often a fit is tried, each time with ten times the wander, while the bounds contradict each
 * other. */
#define RELAXATIONS 10

/* Bounds are thinned whenever this many have come, so a long run takes little memory. */
#define THIN_EVERY 4096

/* How many bounds at each end are used to extrapolate beyond it. */
#define EDGE_BOUNDS 64

/* Points are relative to the first bound, which keeps a double precise to the nanosecond for
 * months. */
typedef ARRAY(struct offset_point) point_array;

struct offset_bounds {
    int64_t origin_ns, origin_offset_ns;
    point_array sides[2]; /* upper bounds, and lower ones negated so that one code serves both */
    size_t added;
    struct offset_drift drift;
    point_array middle;   /* of the band, from the latest fit */
    ARRAY(double) halves; /* the band's half-width at each point of `middle` */
    size_t near;          /* the segment of `middle` that was used last */
};

struct offset_bounds *offset_bounds_create(void)
{
    struct offset_bounds *bounds = calloc(1, sizeof(*bounds));

    if (bounds)
        bounds->drift.error = OFFSET_BOUNDS_MAX_DRIFT;
    return bounds;
}

void offset_bounds_destroy(struct offset_bounds *bounds)
{
    if (!bounds)
        return;
    free(bounds->sides[0].items);
    free(bounds->sides[1].items);
    free(bounds->middle.items);
    free(bounds->halves.items);
    free(bounds);
}

static int compare_points(const void *left, const void *right)
{
    const struct offset_point *a = left, *b = right;
    return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->offset, b->offset);
}

/* Sorts the bounds, and drops each one that its neighbours imply. What remains is a convex hull,
 * bent by the wander. */
static void thin(point_array *side, double wander)
{
    struct offset_point *points = side->items;
    size_t kept = 0;

    ARRAY_SORT(*side, compare_points);
    for (size_t i = 0; i < side->count; i++) {
        if (kept && points[kept - 1].time == points[i].time)
            continue;
        while (kept >= 2 &&
               points[kept - 1].offset >=
                   offset_bounds_reach(points[kept - 2], points[i], points[kept - 1].time, wander))
            kept--;
        points[kept++] = points[i];
    }
    side->count = kept;
}

bool offset_bounds_add_bound(struct offset_bounds *bounds, bool is_upper, int64_t time_ns,
                             int64_t offset_ns)
{
    if (!bounds->added) {
        bounds->origin_ns = time_ns;
        bounds->origin_offset_ns = offset_ns;
    }
    double offset = (double)(offset_ns - bounds->origin_offset_ns);
    struct offset_point bound = {(double)(time_ns - bounds->origin_ns),
                                 is_upper ? offset : -offset};

    if (++bounds->added % THIN_EVERY == 0) {
        thin(&bounds->sides[0], OFFSET_BOUNDS_WANDER);
        thin(&bounds->sides[1], OFFSET_BOUNDS_WANDER);
    }
    return ARRAY_PUSH(bounds->sides[!is_upper], bound);
}

bool offset_bounds_add_ping(struct offset_bounds *bounds, int64_t sent_ns, int64_t received_ns,
                            int64_t answered_ns, int64_t returned_ns)
{
    return offset_bounds_add_bound(bounds, true, sent_ns, received_ns - sent_ns) &&
           offset_bounds_add_bound(bounds, false, returned_ns, answered_ns - returned_ns);
}

void offset_bounds_set_drift(struct offset_bounds *bounds, struct offset_drift drift)
{
    bounds->drift = drift;
}

struct offset_drift offset_bounds_drift(const struct offset_bounds *bounds)
{
    return bounds->drift;
}

/* The i-th point, counted from the start or from the end. */
static struct offset_point from_edge(const point_array *side, size_t i, bool at_end)
{
    return side->items[at_end ? side->count - 1 - i : i];
}

/* Returns the tightest bound for side `which` at a time before or after all pings. It comes from
 * the drift limit, from the known drift, or from a pair of an upper and a lower bound. */
static struct offset_point extrapolate(const point_array hulls[2], int which,
                                       struct offset_drift drift, double time, bool at_end,
                                       double wander)
{
    const point_array *side = &hulls[which], *other = &hulls[!which];
    double best = INFINITY, slope = which ? -drift.value : drift.value;

    for (size_t i = 0; i < MIN(side->count, EDGE_BOUNDS); i++) {
        struct offset_point near = from_edge(side, i, at_end);
        double beyond = time - near.time, away = fabs(beyond);

        best = fmin(best, near.offset + OFFSET_BOUNDS_MAX_DRIFT * away);
        best = fmin(best, near.offset + slope * beyond + (drift.error + wander / 2 * away) * away);
        for (size_t j = 0; j < MIN(other->count, EDGE_BOUNDS); j++) {
            struct offset_point far = from_edge(other, j, at_end);

            far.offset = -far.offset;
            if (at_end ? far.time < near.time : far.time > near.time)
                best = fmin(best, offset_bounds_reach(far, near, time, wander));
        }
    }
    return (struct offset_point){time, best};
}

/* Copies and thins both sides, and extends them to cover `first` to `last`. Extending also removes
 * a delayed ping at either end, which has no outer neighbour to imply it. */
static bool build_hulls(const struct offset_bounds *bounds, double first, double last,
                        double wander, point_array hulls[2])
{
    struct offset_point ends[2][2];

    for (int side = 0; side < 2; side++) {
        const point_array *pings = &bounds->sides[side];

        assert(pings->count);
        hulls[side].count = 0;
        if (!ARRAY_RESERVE(hulls[side], pings->count + 2) || !hulls[side].items)
            return false;
        memcpy(hulls[side].items, pings->items, pings->count * sizeof(struct offset_point));
        hulls[side].count = pings->count;
        thin(&hulls[side], wander);
        first = fmin(first, hulls[side].items[0].time);
        last = fmax(last, from_edge(&hulls[side], 0, true).time);
    }
    for (int side = 0; side < 2; side++) {
        ends[side][0] = extrapolate(hulls, side, bounds->drift, first - 1, false, wander);
        ends[side][1] = extrapolate(hulls, side, bounds->drift, last + 1, true, wander);
    }
    for (int side = 0; side < 2; side++) {
        hulls[side].items[hulls[side].count++] = ends[side][0];
        hulls[side].items[hulls[side].count++] = ends[side][1];
        thin(&hulls[side], wander);
    }
    return true;
}

struct band_widths {
    double widest;    /* half-width, within the span that was asked for */
    double narrowest; /* negative if the upper and lower bounds cross */
};

/* Computes the band's middle and half-width at every corner of either hull. Between corners both
 * hulls bend by the same amount in opposite directions, so the middle is straight there and the
 * half-width is a parabola. */
static bool trace_middle(struct offset_bounds *bounds, const point_array hulls[2], double first,
                         double last, double wander, struct band_widths *widths)
{
    const struct offset_point *upper = hulls[0].items, *lower = hulls[1].items;
    double time = upper->time, end = from_edge(&hulls[0], 0, true).time;
    double previous_time = time, previous_half = 0;

    *widths = (struct band_widths){0, INFINITY};
    bounds->middle.count = bounds->halves.count = 0;
    for (;;) {
        double high = offset_bounds_reach(upper[0], upper[1], time, wander);
        double low = -offset_bounds_reach(lower[0], lower[1], time, wander);
        double half = (high - low) / 2, step = time - previous_time;

        if (!ARRAY_PUSH(bounds->middle, (struct offset_point){time, (high + low) / 2}) ||
            !ARRAY_PUSH(bounds->halves, half))
            return false;
        widths->narrowest = fmin(widths->narrowest, half);
        if (time >= first && time <= last)
            widths->widest = fmax(widths->widest, fabs(half));
        if (previous_time >= first && time <= last)
            widths->widest =
                fmax(widths->widest, fmax(half, previous_half) + wander * step * step / 8);
        if (time >= end)
            return true;
        previous_time = time;
        previous_half = half;
        upper += upper[1].time <= time;
        lower += lower[1].time <= time;
        /* The ends of the span become corners too. */
        double stop = time < last ? last : end;

        time = fmin(fmin(upper[1].time, lower[1].time), time < first ? first : stop);
    }
}

/* Keeps the offset from falling faster than time passes, so that mapped times never go back. */
static void keep_monotonic(point_array *middle)
{
    for (struct offset_point *p = middle->items + 1; p < middle->items + middle->count; p++)
        p->offset = fmax(p->offset, p[-1].offset - (p->time - p[-1].time));
}

bool offset_bounds_fit(struct offset_bounds *bounds, int64_t first_ns, int64_t last_ns,
                       struct offset_bounds_fit *fit)
{
    double first = (double)(first_ns - bounds->origin_ns),
           last = (double)(last_ns - bounds->origin_ns);
    double wander = OFFSET_BOUNDS_WANDER, jump = 0;
    struct band_widths widths = {0, -1};
    point_array hulls[2] = {0};
    bool done = true;

    for (int i = 0; i < RELAXATIONS && done && widths.narrowest < 0; i++, wander *= 10) {
        done = build_hulls(bounds, first, last, wander, hulls) &&
               trace_middle(bounds, hulls, first, last, wander, &widths);
        /* If the bounds cross, the clock jumped by that much at a moment that no ping shows. */
        jump = fmax(jump, -2 * widths.narrowest);
    }
    free(hulls[0].items);
    free(hulls[1].items);
    if (!done)
        return false;

    struct offset_point start = bounds->middle.items[0], end = from_edge(&bounds->middle, 0, true);
    double rate = 1 + (end.offset - start.offset) / (end.time - start.time);

    keep_monotonic(&bounds->middle);
    /* One more nanosecond for the rounding of mapped times. */
    fit->error_ns = (int64_t)fmin(ceil(widths.widest + jump), 0x1p60) + 1;
    fit->drift_ppb = llround((1 / fmax(rate, 1e-3) - 1) * 1e9);
    return true;
}

size_t offset_bounds_corners(const struct offset_bounds *bounds)
{
    return bounds->middle.count;
}

static int64_t rounded(double ns)
{
    return llrint(CLAMP(ns, -0x1p61, 0x1p61));
}

struct offset_bounds_corner offset_bounds_corner(const struct offset_bounds *bounds, size_t i)
{
    struct offset_point middle = bounds->middle.items[i];
    double half = bounds->halves.items[i];

    return (struct offset_bounds_corner){bounds->origin_ns + rounded(middle.time),
                                         bounds->origin_offset_ns + rounded(middle.offset - half),
                                         bounds->origin_offset_ns + rounded(middle.offset + half)};
}

int64_t offset_bounds_apply(struct offset_bounds *bounds, int64_t time_ns)
{
    double time = (double)(time_ns - bounds->origin_ns);
    const struct offset_point *segment = &bounds->middle.items[bounds->near];

    if (time < segment[0].time || time > segment[1].time) {
        size_t before =
            array_count_up_to(bounds->middle.items, bounds->middle.count - 1, sizeof(*segment),
                              &(struct offset_point){time, INFINITY}, compare_points);

        bounds->near = before ? before - 1 : 0;
        segment = &bounds->middle.items[bounds->near];
    }
    double offset = offset_bounds_reach(segment[0], segment[1],
                                        CLAMP(time, segment[0].time, segment[1].time), 0);
    return time_ns + bounds->origin_offset_ns + rounded(offset);
}
