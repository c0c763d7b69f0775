#include "merge/clock/alignment.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/clock/intervals.h"

/* A clock that went back by less than the gap between two pings still shows them in order, so up to
 * this much of its readings may have occurred twice unseen. */
#define HIDDEN_STEP_BACK_NS (250 * NS_PER_MS)
#define MAX_ERROR_NS 0x1p60

void aligned_clock_free(struct aligned_clock *clock)
{
    MAP_EACH (slot, &clock->logs) {
        struct ping_log *log = slot->pointer;

        if (log)
            free(log->pings.items);
        free(log);
    }
    map_free(&clock->logs);
    free(clock->map.corners.items);
    free(clock->steps.items);
}

bool aligned_clock_add_ping(struct aligned_clock *clock, uint64_t reference, struct ping ping)
{
    struct ping_log *log = map_find_or_add(&clock->logs, reference, sizeof(*log));

    return log && ping_log_add(log, ping);
}

static int64_t capped(double error_ns)
{
    return (int64_t)fmin(ceil(error_ns), MAX_ERROR_NS);
}

/* The extra error from using an interval at a reading outside it: the sum over all reference
 * handovers that lie between the interval and time_ns. */
static int64_t handover_error_ns(struct intervals *set, const struct clock_interval *interval,
                                 int64_t time_ns)
{
    int64_t edge_ns = CLAMP(time_ns, interval->first_ns, interval->last_ns);
    double error = 0;

    if (edge_ns == time_ns || set->refs.count == 1)
        return 0;
    int64_t from_ns = intervals_estimate(set, interval, edge_ns).time_ns;
    int64_t to_ns = intervals_estimate(set, interval, time_ns).time_ns;

    for (const struct reference_interval *ref = set->refs.items; ref < ARRAY_END(set->refs);
         ref++) {
        double beyond = (double)llabs(to_ns - ref->handover_ns);

        if (ref->parent != NO_REF && ref->handover_ns > MIN(from_ns, to_ns) &&
            ref->handover_ns < MAX(from_ns, to_ns))
            error += ref->handover_error_ns +
                     beyond * (ref->drift_error + OFFSET_BOUNDS_WANDER * beyond / 2);
    }
    return capped(error);
}

/* Raises the clock's error bound to error_ns, if it can have events between these two readings. */
static void raise_error(struct aligned_clock *clock, int64_t first_ns, int64_t last_ns,
                        int64_t error_ns)
{
    if (clock->used && first_ns <= clock->last_ns && last_ns >= clock->first_ns)
        clock->error_ns = MAX(clock->error_ns, error_ns);
}

/* Adds the interval's estimate at time_ns to its clock's map. The interval must be fitted there. */
static void add_corner(struct intervals *set, const struct clock_interval *interval,
                       int64_t time_ns)
{
    if (set->failed)
        return;
    int64_t reference_ns =
        interval->bounds ? offset_bounds_apply(interval->bounds, time_ns) : time_ns;

    set->failed = !clock_map_add(&interval->clock->map, time_ns,
                                 intervals_to_scale(&set->refs.items[interval->ref], reference_ns));
}

/* Extends the clock's map from first_ns to last_ns by this interval, and accounts for its error. */
static void map_interval(struct intervals *set, const struct clock_interval *interval,
                         int64_t first_ns, int64_t last_ns)
{
    struct aligned_clock *clock = interval->clock;
    int64_t from_ns = MAX(first_ns, clock->first_ns), to_ns = MIN(last_ns, clock->last_ns);

    if (clock->used && from_ns <= to_ns) {
        int64_t early_ns = handover_error_ns(set, interval, from_ns);
        int64_t late_ns = handover_error_ns(set, interval, to_ns);
        int64_t rounding_ns = 2;

        raise_error(clock, from_ns, to_ns,
                    intervals_fit(set, interval, from_ns, to_ns).error_ns + MAX(early_ns, late_ns) +
                        rounding_ns);
    }
    intervals_fit(set, interval, first_ns, last_ns);
    add_corner(set, interval, first_ns);
    for (size_t i = 0;
         interval->bounds && !set->failed && i < offset_bounds_corners(interval->bounds); i++) {
        int64_t time_ns = offset_bounds_corner(interval->bounds, i).time_ns;

        if (time_ns > first_ns && time_ns < last_ns)
            add_corner(set, interval, time_ns);
    }
    add_corner(set, interval, last_ns);
}

/* Bounds the error from first_ns to last_ns of any mapping that lies between the estimates of two
 * intervals. */
static int64_t error_between(struct intervals *set, const struct clock_interval *a,
                             const struct clock_interval *b, int64_t first_ns, int64_t last_ns)
{
    int64_t a_ns = intervals_fit(set, a, first_ns, last_ns).error_ns;
    int64_t b_ns = intervals_fit(set, b, first_ns, last_ns).error_ns;
    double apart = 0;

    for (int end = 0; end < 2; end++) {
        int64_t time_ns = end ? last_ns : first_ns;
        int64_t by_a_ns = intervals_estimate(set, a, time_ns).time_ns;

        apart = fmax(apart, (double)llabs(intervals_estimate(set, b, time_ns).time_ns - by_a_ns));
    }
    return capped(apart + (double)MAX(a_ns, b_ns) + 2);
}

/* Records a step between two intervals of one clock. Its span is in the clock's own readings until
 * map_steps(), and is widened by the readings that may have occurred twice. */
static void add_step(struct intervals *set, const struct clock_interval *before,
                     const struct clock_interval *after)
{
    int64_t left_ns = intervals_estimate(set, before, before->last_ns).time_ns;
    int64_t passed_ns = intervals_estimate(set, after, after->first_ns).time_ns - left_ns;
    int64_t middle_ns = midway(before->last_ns, after->first_ns);
    struct clock_step step = {0, MIN(before->last_ns, after->first_ns),
                              MAX(before->last_ns, after->first_ns), 0, before->ref == after->ref};

    if (before->ref == after->ref)
        step.size_ns = -after->jump_ns;
    else
        step.size_ns = intervals_estimate(set, before, middle_ns).time_ns -
                       intervals_estimate(set, after, middle_ns).time_ns;
    int64_t repeated_ns = after->first_ns < before->last_ns
                              ? llabs(passed_ns) + llabs(passed_ns) / 500
                              : CLAMP(-step.size_ns, 0, HIDDEN_STEP_BACK_NS);

    step.first_ns -= repeated_ns;
    step.last_ns += repeated_ns;
    step.error_ns = error_between(set, before, after, step.first_ns, step.last_ns);
    for (const struct clock_interval *other = set->intervals.items;
         other < ARRAY_END(set->intervals) && step.is_unwitnessed; other++)
        step.is_unwitnessed =
            other->ref != before->ref || other->clock == before->clock || !other->bounds;
    set->failed |= !ARRAY_PUSH(before->clock->steps, step);
}

/* Whether `after` directly follows `before` across a step of their clock. */
static bool steps_into(const struct intervals *set, const struct clock_interval *before,
                       const struct clock_interval *after)
{
    if (!before->bounds && !after->bounds)
        return set->refs.items[after->ref].stepped_from == before->ref;
    return before->log == after->log && before->order + 1 == after->order &&
           before->ref == after->ref;
}

/* Finds the clock's reading, between two of its intervals, at which the reference changed. */
static int64_t find_handover(struct intervals *set, const struct clock_interval *a,
                             const struct clock_interval *b)
{
    const struct reference_interval *first = &set->refs.items[a->ref],
                                    *second = &set->refs.items[b->ref];
    int64_t time_ns = midway(a->last_ns, b->first_ns);

    for (int i = 0; i < 2 && (second->parent == a->ref || first->parent == b->ref); i++) {
        time_ns += (second->parent == a->ref ? second : first)->handover_ns -
                   intervals_estimate(set, a, time_ns).time_ns;
        time_ns = CLAMP(time_ns, a->last_ns, MAX(a->last_ns, b->first_ns));
    }
    return time_ns;
}

/* The readings at which a clock's map leaves one interval and enters the next. It is a straight
 * line in between. */
struct transition {
    int64_t leave_ns, enter_ns;
};

/* Chooses the transition from `a` to `b`. Across a change of reference, both are extrapolated to
 * the handover. If they disagree there by more than their errors, the clock itself stepped too. */
static struct transition plan_transition(struct intervals *set, const struct clock_interval *a,
                                         const struct clock_interval *b)
{
    struct transition over = {a->last_ns, MAX(b->first_ns, a->last_ns + 1)};

    if (a->ref == b->ref || steps_into(set, a, b) || steps_into(set, b, a))
        return over;
    int64_t handover_ns = find_handover(set, a, b);
    struct time_estimate left = intervals_estimate(set, a, handover_ns);
    struct time_estimate right = intervals_estimate(set, b, handover_ns);
    int64_t jump_ns = llabs(right.time_ns - left.time_ns);
    int64_t doubt_ns = left.error_ns + right.error_ns;
    int64_t handovers_ns =
        handover_error_ns(set, a, over.enter_ns) + handover_error_ns(set, b, over.leave_ns);

    if (jump_ns > doubt_ns + handovers_ns + 2) {
        add_step(set, a, b);
        return over;
    }
    int64_t half_ns = capped((double)jump_ns + (double)doubt_ns + NS_PER_MS);

    over.leave_ns = MAX(over.leave_ns, handover_ns - half_ns);
    over.enter_ns = MIN(over.enter_ns, handover_ns + half_ns);
    handovers_ns =
        handover_error_ns(set, a, over.leave_ns) + handover_error_ns(set, b, over.enter_ns);
    raise_error(a->clock, over.leave_ns, over.enter_ns,
                error_between(set, a, b, over.leave_ns, over.enter_ns) + handovers_ns);
    return over;
}

/* Converts the steps' spans from readings to the time scale. Where spans overlap, as after two
 * steps back, a reading can be off by both steps. */
static void map_steps(struct aligned_clock *clock)
{
    for (struct clock_step *step = clock->steps.items; step < ARRAY_END(clock->steps); step++) {
        for (struct clock_step *other = clock->steps.items; other < step; other++) {
            if (other->first_ns < step->last_ns && step->first_ns < other->last_ns)
                step->error_ns = capped((double)step->error_ns + (double)llabs(other->size_ns));
        }
    }
    for (struct clock_step *step = clock->steps.items; step < ARRAY_END(clock->steps); step++)
        clock_map_span(&clock->map, &step->first_ns, &step->last_ns);
}

static void measure_drift(struct intervals *set, const struct clock_interval *interval)
{
    struct offset_bounds_fit fit =
        intervals_fit(set, interval, interval->first_ns, interval->last_ns);
    double drift = set->refs.items[interval->ref].drift;

    interval->clock->drift_ppb = llround(((double)fit.drift_ppb - drift * 1e9) / (1 + drift));
}

/* Builds one clock's map, steps, error and drift from all its intervals, `first` to `end`. */
static void map_clock(struct intervals *set, const struct clock_interval *first,
                      const struct clock_interval *end)
{
    struct aligned_clock *clock = first->clock;
    const struct clock_interval *current = first, *longest = first;
    int64_t from_ns = clock->used ? MIN(clock->first_ns, first->first_ns) : first->first_ns;

    for (const struct clock_interval *next = first; next < end; next++) {
        for (const struct clock_interval *before = first; before < end; before++) {
            if (steps_into(set, before, next))
                add_step(set, before, next);
        }
        if (next->last_ns - next->first_ns > longest->last_ns - longest->first_ns)
            longest = next;
        if (next->last_ns <= current->last_ns)
            continue;
        struct transition over = plan_transition(set, current, next);

        map_interval(set, current, from_ns, over.leave_ns);
        from_ns = over.enter_ns;
        current = next;
    }
    map_interval(set, current, from_ns,
                 clock->used ? MAX(clock->last_ns, current->last_ns) : current->last_ns);
    map_steps(clock);
    measure_drift(set, longest);
    clock->is_aligned = true;
    clock->is_reference = set->refs.count == 1 && !first->bounds && first + 1 == end;
    if (clock->is_reference)
        clock->error_ns = 0;
}

/* Drops the intervals whose reference could not be connected to the time scale. */
static void drop_unaligned(struct intervals *set)
{
    size_t kept = 0;

    for (struct clock_interval *interval = set->intervals.items;
         interval < ARRAY_END(set->intervals); interval++) {
        if (set->refs.items[interval->ref].is_aligned)
            set->intervals.items[kept++] = *interval;
        else
            offset_bounds_destroy(interval->bounds);
    }
    set->intervals.count = kept;
}

/* Whether `other`, an interval of the same clock under another reference, agrees with `interval` at
 * both ends and has the smaller error there. */
static bool is_better_than(struct intervals *set, const struct clock_interval *other,
                           const struct clock_interval *interval)
{
    if (other->clock != interval->clock || other->ref == interval->ref)
        return false;
    for (int end = 0; end < 2; end++) {
        int64_t time_ns = end ? interval->last_ns : interval->first_ns;
        struct time_estimate own = intervals_estimate(set, interval, time_ns),
                             better = intervals_estimate(set, other, time_ns);

        better.error_ns += handover_error_ns(set, other, time_ns);
        if (better.error_ns >= own.error_ns ||
            llabs(own.time_ns - better.time_ns) > own.error_ns + better.error_ns)
            return false;
    }
    return true;
}

/* Drops short intervals that a neighbour covers better. A host may get only a few pings through to
 * a collector, and all of them late. */
static void drop_superseded(struct intervals *set)
{
    struct clock_interval *first = set->intervals.items, *end = ARRAY_END(set->intervals),
                          *kept = first;

    for (struct clock_interval *interval = first; interval < end; interval++) {
        const struct clock_interval *before = kept > first ? kept - 1 : interval;
        const struct clock_interval *after = interval + 1 < end ? interval + 1 : interval;

        if (interval_is_short(interval) && !steps_into(set, before, interval) &&
            !steps_into(set, interval, after) &&
            (is_better_than(set, before, interval) || is_better_than(set, after, interval)))
            offset_bounds_destroy(interval->bounds);
        else
            *kept++ = *interval;
    }
    set->intervals.count = (size_t)(kept - first);
}

static void map_clocks(struct intervals *set, uint64_t *reference)
{
    size_t root = set->intervals.items[0].ref;

    for (size_t i = set->refs.count; i-- > 0;) {
        const struct reference_interval *ref = &set->refs.items[i];

        root = ref->reference == *reference && ref->first_ns <= ref->last_ns ? i : root;
    }
    *reference = set->refs.items[root].reference;
    intervals_share_drift(set);
    intervals_hand_over(set, root);
    drop_unaligned(set);
    drop_superseded(set);
    for (const struct clock_interval *first = set->intervals.items, *end;
         first < ARRAY_END(set->intervals); first = end) {
        for (end = first + 1; end < ARRAY_END(set->intervals) && end->clock == first->clock;)
            end++;
        map_clock(set, first, end);
    }
}

bool alignment_solve(const struct map *clocks, uint64_t *reference)
{
    struct aligned_clock *own = map_pointer(clocks, *reference);
    struct intervals set = {0};

    intervals_find(&set, clocks);
    if (set.intervals.count && !set.failed)
        map_clocks(&set, reference);
    else if (own)
        own->is_aligned = own->is_reference = true;
    intervals_free(&set);
    return !set.failed;
}
