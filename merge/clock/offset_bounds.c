#include "merge/clock/offset_bounds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

#define RELAXATIONS 10

/* Bounds are thinned whenever this many have come, so a long run takes little memory. */
#define THIN_EVERY 4096

/* How many bounds at each end are paired up to reach beyond it. */
#define EDGE_BOUNDS 64

/* Upper bounds. The lower ones are kept negated, so that one piece of code serves both. All are
 * relative to the first ping, which leaves a double precise to the nanosecond for months. */
typedef ARRAY(struct offset_bounds_point) bounds;

struct offset_bounds {
    int64_t origin_ns, origin_offset_ns;
    bounds sides[2];
    size_t added;
    struct offset_bounds_gain gain;
    bounds middle;
    ARRAY(double) halves; /* of the width, at each point of `middle` */
    size_t near;          /* the piece of `middle` that was used last */
};

struct offset_bounds *offset_bounds_create(void)
{
    struct offset_bounds *corridor = calloc(1, sizeof(*corridor));

    if (corridor)
        corridor->gain.error = OFFSET_BOUNDS_MAX_DRIFT;
    return corridor;
}

void offset_bounds_destroy(struct offset_bounds *corridor)
{
    if (!corridor)
        return;
    free(corridor->sides[0].items);
    free(corridor->sides[1].items);
    free(corridor->middle.items);
    free(corridor->halves.items);
    free(corridor);
}

static int compare_points(const void *left, const void *right)
{
    const struct offset_bounds_point *a = left, *b = right;
    return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->offset, b->offset);
}

/* Drops each bound that its neighbours imply: a convex hull, bent by the wander. */
static void thin(bounds *side, double wander)
{
    struct offset_bounds_point *points = side->items;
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

bool offset_bounds_add_bound(struct offset_bounds *corridor, bool is_upper, int64_t time_ns,
                             int64_t offset_ns)
{
    if (!corridor->added) {
        corridor->origin_ns = time_ns;
        corridor->origin_offset_ns = offset_ns;
    }
    double offset = (double)(offset_ns - corridor->origin_offset_ns);
    struct offset_bounds_point bound = {(double)(time_ns - corridor->origin_ns),
                                        is_upper ? offset : -offset};

    if (++corridor->added % THIN_EVERY == 0) {
        thin(&corridor->sides[0], OFFSET_BOUNDS_WANDER);
        thin(&corridor->sides[1], OFFSET_BOUNDS_WANDER);
    }
    return ARRAY_PUSH(corridor->sides[!is_upper], bound);
}

bool offset_bounds_add_ping(struct offset_bounds *corridor, int64_t sent_ns, int64_t received_ns,
                            int64_t answered_ns, int64_t returned_ns)
{
    return offset_bounds_add_bound(corridor, true, sent_ns, received_ns - sent_ns) &&
           offset_bounds_add_bound(corridor, false, returned_ns, answered_ns - returned_ns);
}

void offset_bounds_know_gain(struct offset_bounds *corridor, struct offset_bounds_gain gain)
{
    corridor->gain = gain;
}

struct offset_bounds_gain offset_bounds_known_gain(const struct offset_bounds *corridor)
{
    return corridor->gain;
}

static struct offset_bounds_point from_edge(const bounds *side, size_t i, bool at_end)
{
    return side->items[at_end ? side->count - 1 - i : i];
}

/* The bound at a time before or after all pings. */
static struct offset_bounds_point extrapolate(const bounds walls[2], int which,
                                              struct offset_bounds_gain gain, double time,
                                              bool at_end, double wander)
{
    const bounds *side = &walls[which], *other = &walls[!which];
    double best = INFINITY, slope = which ? -gain.value : gain.value;

    for (size_t i = 0; i < MIN(side->count, EDGE_BOUNDS); i++) {
        struct offset_bounds_point near = from_edge(side, i, at_end);
        double beyond = time - near.time, away = fabs(beyond);

        best = fmin(best, near.offset + OFFSET_BOUNDS_MAX_DRIFT * away);
        best = fmin(best, near.offset + slope * beyond + (gain.error + wander / 2 * away) * away);
        for (size_t j = 0; j < MIN(other->count, EDGE_BOUNDS); j++) {
            struct offset_bounds_point far = from_edge(other, j, at_end);

            far.offset = -far.offset;
            if (at_end ? far.time < near.time : far.time > near.time)
                best = fmin(best, offset_bounds_reach(far, near, time, wander));
        }
    }
    return (struct offset_bounds_point){time, best};
}

/* Makes both walls reach from `first` to `last`. That also cuts off a delayed ping at either end,
 * which has no neighbour to imply it. */
static bool build_walls(const struct offset_bounds *corridor, double first, double last,
                        double wander, bounds walls[2])
{
    struct offset_bounds_point ends[2][2];

    for (int side = 0; side < 2; side++) {
        const bounds *pings = &corridor->sides[side];

        walls[side].count = 0;
        if (!ARRAY_RESERVE(walls[side], pings->count + 2) || !walls[side].items)
            return false;
        memcpy(walls[side].items, pings->items, pings->count * sizeof(struct offset_bounds_point));
        walls[side].count = pings->count;
        thin(&walls[side], wander);
        first = fmin(first, walls[side].items[0].time);
        last = fmax(last, from_edge(&walls[side], 0, true).time);
    }
    for (int side = 0; side < 2; side++) {
        ends[side][0] = extrapolate(walls, side, corridor->gain, first - 1, false, wander);
        ends[side][1] = extrapolate(walls, side, corridor->gain, last + 1, true, wander);
    }
    for (int side = 0; side < 2; side++) {
        walls[side].items[walls[side].count++] = ends[side][0];
        walls[side].items[walls[side].count++] = ends[side][1];
        thin(&walls[side], wander);
    }
    return true;
}

struct widths {
    double widest;    /* half-width, within the span that was asked for */
    double narrowest; /* negative if the walls cross */
};

/* Between corners both walls bend by the same amount in opposite directions, so the middle is
 * straight there, and the half-width a parabola. */
static bool walk(struct offset_bounds *corridor, const bounds walls[2], double first, double last,
                 double wander, struct widths *widths)
{
    const struct offset_bounds_point *upper = walls[0].items, *lower = walls[1].items;
    double time = upper->time, end = from_edge(&walls[0], 0, true).time;
    double previous_time = time, previous_half = 0;

    *widths = (struct widths){0, INFINITY};
    corridor->middle.count = corridor->halves.count = 0;
    for (;;) {
        double high = offset_bounds_reach(upper[0], upper[1], time, wander);
        double low = -offset_bounds_reach(lower[0], lower[1], time, wander);
        double half = (high - low) / 2, step = time - previous_time;

        if (!ARRAY_PUSH(corridor->middle, (struct offset_bounds_point){time, (high + low) / 2}) ||
            !ARRAY_PUSH(corridor->halves, half))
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
        double stop = time < first ? first : time < last ? last : end;
        time = fmin(fmin(upper[1].time, lower[1].time), stop);
    }
}

static void keep_monotonic(bounds *middle)
{
    for (struct offset_bounds_point *p = middle->items + 1; p < middle->items + middle->count; p++)
        p->offset = fmax(p->offset, p[-1].offset - (p->time - p[-1].time));
}

bool offset_bounds_fit(struct offset_bounds *corridor, int64_t first_ns, int64_t last_ns,
                       struct offset_bounds_fit *fit)
{
    double first = (double)(first_ns - corridor->origin_ns),
           last = (double)(last_ns - corridor->origin_ns);
    double wander = OFFSET_BOUNDS_WANDER, jump = 0;
    struct widths widths = {0, -1};
    bounds walls[2] = {0};
    bool done = true;

    for (int i = 0; i < RELAXATIONS && done && widths.narrowest < 0; i++, wander *= 10) {
        done = build_walls(corridor, first, last, wander, walls) &&
               walk(corridor, walls, first, last, wander, &widths);
        /* The walls cross by as much as the clock has jumped, at a moment that no ping shows. */
        jump = fmax(jump, -2 * widths.narrowest);
    }
    free(walls[0].items);
    free(walls[1].items);
    if (!done)
        return false;

    struct offset_bounds_point start = corridor->middle.items[0],
                               end = from_edge(&corridor->middle, 0, true);
    double rate = 1 + (end.offset - start.offset) / (end.time - start.time);

    keep_monotonic(&corridor->middle);
    /* One more nanosecond for the rounding of mapped times. */
    fit->error_ns = (int64_t)fmin(ceil(widths.widest + jump), 0x1p60) + 1;
    fit->drift_ppb = llround((1 / fmax(rate, 1e-3) - 1) * 1e9);
    return true;
}

size_t offset_bounds_corners(const struct offset_bounds *corridor)
{
    return corridor->middle.count;
}

static int64_t rounded(double ns)
{
    return llrint(CLAMP(ns, -0x1p61, 0x1p61));
}

struct offset_bounds_corner offset_bounds_corner(const struct offset_bounds *corridor, size_t i)
{
    struct offset_bounds_point middle = corridor->middle.items[i];
    double half = corridor->halves.items[i];

    return (struct offset_bounds_corner){corridor->origin_ns + rounded(middle.time),
                                         corridor->origin_offset_ns + rounded(middle.offset - half),
                                         corridor->origin_offset_ns +
                                             rounded(middle.offset + half)};
}

static size_t find_piece(const bounds *middle, double time)
{
    size_t low = 0, high = middle->count - 1;

    while (high - low > 1) {
        size_t half = (low + high) / 2;
        *(middle->items[half].time <= time ? &low : &high) = half;
    }
    return low;
}

int64_t offset_bounds_apply(struct offset_bounds *corridor, int64_t time_ns)
{
    double time = (double)(time_ns - corridor->origin_ns);
    const struct offset_bounds_point *piece = &corridor->middle.items[corridor->near];

    if (time < piece[0].time || time > piece[1].time) {
        corridor->near = find_piece(&corridor->middle, time);
        piece = &corridor->middle.items[corridor->near];
    }
    double offset =
        offset_bounds_reach(piece[0], piece[1], CLAMP(time, piece[0].time, piece[1].time), 0);
    return time_ns + corridor->origin_offset_ns + rounded(offset);
}
