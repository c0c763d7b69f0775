/* Continues the time scale across a step or change of the reference clock.
 *
 * A clock that ran steadily from one reference interval into the next is a bridge between them: it
 * tells which reading of the new reference corresponds to which time on the scale. Starting from
 * the root, the reference intervals are aligned one by one, each over its most precise bridge. */
#include <math.h>
#include <stdlib.h>

#include "merge/clock/intervals.h"

struct clock_bridge {
    const struct clock_interval *known, *unknown; /* under an aligned reference, and not */
    struct time_estimate scale, reading;          /* their estimates of one instant between them */
};

typedef ARRAY(struct clock_bridge) bridges;

/* Finds every bridge from an aligned reference interval to one that is not aligned yet. */
static void find_bridges(struct intervals *set, bridges *found)
{
    found->count = 0;
    for (size_t i = 1; i < set->intervals.count; i++) {
        const struct clock_interval *a = &set->intervals.items[i - 1], *b = a + 1;
        bool forward = set->refs.items[a->ref].is_aligned;
        struct clock_bridge bridge = {.known = forward ? a : b, .unknown = forward ? b : a};

        if (a->clock != b->clock || forward == set->refs.items[b->ref].is_aligned ||
            (!a->bounds && !b->bounds))
            continue;
        bridge.scale = intervals_estimate(set, bridge.known, midway(a->last_ns, b->first_ns));
        bridge.reading = intervals_estimate(set, bridge.unknown, midway(a->last_ns, b->first_ns));
        set->failed |= !ARRAY_PUSH(*found, bridge);
    }
}

static int64_t error_of(const struct clock_bridge *bridge)
{
    return bridge->scale.error_ns + bridge->reading.error_ns;
}

/* Whether two bridges give the same handover, within their errors. */
static bool agree(const struct clock_bridge *a, const struct clock_bridge *b)
{
    double apart = (double)(a->scale.time_ns - b->scale.time_ns);

    return fabs(apart - (double)(a->reading.time_ns - b->reading.time_ns)) <=
           (double)(error_of(a) + error_of(b)) + 2 * OFFSET_BOUNDS_MAX_DRIFT * fabs(apart);
}

static int by_error(const void *left, const void *right)
{
    const struct clock_bridge *a = left, *b = right;

    return error_of(a) != error_of(b) ? COMPARE(error_of(a), error_of(b))
                                      : COMPARE(a->known, b->known);
}

/* Whether most of the bridges between the same two reference intervals agree with this one. */
static bool has_majority(const struct clock_bridge *one, const bridges *all)
{
    int votes = 0;

    for (const struct clock_bridge *other = all->items; other < ARRAY_END(*all); other++) {
        if (other->known->ref == one->known->ref && other->unknown->ref == one->unknown->ref)
            votes += agree(one, other) ? 1 : -1;
    }
    return votes > 0;
}

/* Chooses the bridge with the smallest error, unless most others contradict it. That would mean
 * that its own clock stepped as well. */
static const struct clock_bridge *choose(bridges *all)
{
    ARRAY_SORT(*all, by_error);
    for (const struct clock_bridge *one = all->items; one < ARRAY_END(*all); one++) {
        if (has_majority(one, all))
            return one;
    }
    return all->items;
}

/* Aligns the reference interval at the far end of the bridge. */
static void hand_over(struct intervals *set, const struct clock_bridge *bridge)
{
    struct reference_interval *ref = &set->refs.items[bridge->unknown->ref];
    const struct reference_interval *parent = &set->refs.items[bridge->known->ref];
    struct offset_drift known = intervals_drift_near(set, bridge->known, bridge->unknown);
    struct offset_drift unknown = intervals_drift_near(set, bridge->unknown, bridge->known);
    bool forward = bridge->known < bridge->unknown;
    const struct clock_interval *earlier = forward ? bridge->known : bridge->unknown;

    ref->is_aligned = true;
    ref->origin_ns = bridge->reading.time_ns;
    ref->scale_ns = bridge->scale.time_ns;
    ref->drift = (1 + known.value) / (1 + unknown.value) - 1;
    ref->drift = fmin(fmax(ref->drift, -2 * OFFSET_BOUNDS_MAX_DRIFT), 2 * OFFSET_BOUNDS_MAX_DRIFT);
    ref->parent = bridge->known->ref;
    ref->handover_ns =
        midway(intervals_to_scale(parent, forward ? parent->last_ns : parent->first_ns),
               intervals_to_scale(ref, forward ? ref->first_ns : ref->last_ns));
    ref->drift_error = known.error + unknown.error +
                       OFFSET_BOUNDS_WANDER * (double)llabs(earlier[1].first_ns - earlier->last_ns);
    ref->handover_error_ns = (double)error_of(bridge) +
                             ref->drift_error * (double)llabs(ref->handover_ns - ref->scale_ns);
}

void intervals_hand_over(struct intervals *set, size_t root)
{
    bridges found = {0};

    set->refs.items[root].is_aligned = true;
    for (find_bridges(set, &found); found.count && !set->failed; find_bridges(set, &found))
        hand_over(set, choose(&found));
    free(found.items);
}
