/* Estimates drift: how fast one clock runs against another. Drift belongs to the crystals, so it
 * outlasts a change of reference. An interval that is too short to measure it reuses the drift of
 * the intervals around it. */
#include <math.h>
#include <stdlib.h>

#include "merge/clock/intervals.h"

/* How many of a clock's intervals are consulted on each side. */
#define NEIGHBOURS 8

struct offset_drift intervals_drift_near(struct intervals *set,
                                         const struct clock_interval *interval,
                                         const struct clock_interval *other)
{
    int64_t span_ns = MIN(interval->last_ns - interval->first_ns, INTERVALS_BASELINE_NS);
    int64_t from_ns = interval < other ? interval->last_ns - span_ns : interval->first_ns;
    double ref_drift = set->refs.items[interval->ref].drift;

    if (!interval->bounds)
        return (struct offset_drift){ref_drift, 0};
    struct offset_drift given = offset_bounds_drift(interval->bounds);
    struct time_estimate from = intervals_estimate(set, interval, from_ns);
    struct time_estimate to = intervals_estimate(set, interval, from_ns + span_ns);
    double span = (double)span_ns, error = (double)(from.error_ns + to.error_ns);

    if (error >= span * given.error)
        return (struct offset_drift){given.value + ref_drift + given.value * ref_drift,
                                     given.error};
    return (struct offset_drift){(double)(to.time_ns - from.time_ns) / span - 1,
                                 error / span + OFFSET_BOUNDS_WANDER * span / 2};
}

/* The drift of several references against one clock, during one interval. The first item is the
 * clock itself, with drift 0. */
struct known_drifts {
    struct known_drift {
        uint64_t reference;
        struct offset_drift drift;
    } items[1 + 2 * NEIGHBOURS];
    size_t count;
};

/* Adds the drifts measured in the clock's nearby intervals. Their errors grow with the distance in
 * time. */
static void add_known_drifts(struct intervals *set, const struct clock_interval *interval,
                             struct known_drifts *drifts)
{
    size_t at = (size_t)(interval - set->intervals.items);

    for (size_t i = at - MIN(at, NEIGHBOURS); i < MIN(at + 1 + NEIGHBOURS, set->intervals.count);
         i++) {
        const struct clock_interval *other = &set->intervals.items[i];

        if (other->clock != interval->clock || other->ref == interval->ref || !other->bounds)
            continue;
        struct offset_drift drift = intervals_drift_near(set, other, interval);
        int64_t edge_ns = other < interval ? other->last_ns : other->first_ns;

        drift.error += OFFSET_BOUNDS_WANDER * (double)MAX(llabs(interval->first_ns - edge_ns),
                                                          llabs(interval->last_ns - edge_ns));
        if (fabs(drift.value) <= OFFSET_BOUNDS_MAX_DRIFT)
            drifts->items[drifts->count++] =
                (struct known_drift){set->refs.items[other->ref].reference, drift};
    }
}

/* Sets the drift between a short interval's clock and its reference. The two are compared through a
 * third clock against which both have a known drift, which may be one of the two. The choice with
 * the smallest error wins. */
static void infer_drift(struct intervals *set, const struct clock_interval *interval,
                        const struct known_drifts *of_reference)
{
    struct known_drifts of_clock = {{{.reference = interval->clock->id}}, 1};
    struct offset_drift best = {0, OFFSET_BOUNDS_MAX_DRIFT};

    add_known_drifts(set, interval, &of_clock);
    for (const struct known_drift *a = of_clock.items; a < ARRAY_END(of_clock); a++) {
        for (const struct known_drift *b = of_reference->items; b < ARRAY_END(*of_reference); b++) {
            double error = a->drift.error + b->drift.error;

            if (a->reference == b->reference && error < best.error)
                best =
                    (struct offset_drift){(1 + a->drift.value) / (1 + b->drift.value) - 1, error};
        }
    }
    offset_bounds_set_drift(interval->bounds, best);
}

void intervals_share_drift(struct intervals *set)
{
    const struct clock_interval *first = set->intervals.items, *end = ARRAY_END(set->intervals);

    for (size_t ref = 0; ref < set->refs.count; ref++) {
        struct known_drifts of_reference = {{{.reference = set->refs.items[ref].reference}}, 1};
        const struct clock_interval *own = first;

        while (own < end && (own->ref != ref || own->bounds))
            own++;
        if (own < end)
            add_known_drifts(set, own, &of_reference);
        for (const struct clock_interval *interval = first; interval < end; interval++) {
            if (interval->ref == ref && interval_is_short(interval))
                infer_drift(set, interval, &of_reference);
        }
    }
}
