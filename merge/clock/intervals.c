#include "merge/clock/intervals.h"

#include <math.h>
#include <stdlib.h>

/* No real clock reads more than this. Clamping to it keeps corrupt pings from causing overflows. */
#define MAX_SCALE_NS (INT64_C(1) << 61)

/* With more reference intervals than this, further steps of the reference count as steps of each
 * host. */
#define MAX_REFS 256

void intervals_free(struct intervals *set)
{
    for (size_t i = 0; i < set->intervals.count; i++)
        offset_bounds_destroy(set->intervals.items[i].bounds);
    free(set->intervals.items);
    free(set->refs.items);
}

int64_t intervals_to_scale(const struct reference_interval *ref, int64_t reference_ns)
{
    int64_t since_ns = CLAMP(reference_ns, -MAX_SCALE_NS, MAX_SCALE_NS) - ref->origin_ns;
    int64_t scale_ns = ref->scale_ns + since_ns + llrint(ref->drift * (double)since_ns);

    return CLAMP(scale_ns, -MAX_SCALE_NS, MAX_SCALE_NS);
}

struct offset_bounds_fit intervals_fit(struct intervals *set, const struct clock_interval *interval,
                                       int64_t first_ns, int64_t last_ns)
{
    struct offset_bounds_fit fit = {0};

    if (interval->bounds && !set->failed)
        set->failed = !offset_bounds_fit(interval->bounds, first_ns, last_ns, &fit);
    return fit;
}

struct time_estimate intervals_estimate(struct intervals *set,
                                        const struct clock_interval *interval, int64_t time_ns)
{
    int64_t error_ns = intervals_fit(set, interval, time_ns, time_ns).error_ns;

    if (interval->bounds && !set->failed)
        time_ns = offset_bounds_apply(interval->bounds, time_ns);
    return (struct time_estimate){intervals_to_scale(&set->refs.items[interval->ref], time_ns),
                                  error_ns};
}

static size_t add_ref(struct intervals *set, uint64_t reference, size_t stepped_from)
{
    struct reference_interval ref = {reference, INT64_MAX, INT64_MIN, stepped_from,
                                     .parent = NO_REF};

    set->failed |= !ARRAY_PUSH(set->refs, ref);
    return set->refs.count - 1;
}

/* Finds or adds the first reference interval of a reference clock. */
static size_t first_ref_of(struct intervals *set, uint64_t reference)
{
    for (size_t i = 0; i < set->refs.count; i++) {
        if (set->refs.items[i].reference == reference)
            return i;
    }
    return add_ref(set, reference, NO_REF);
}

/* The reference's readings at the interval's first and last ping. */
static int64_t first_received_ns(const struct clock_interval *interval)
{
    return interval->run.pings[0].received_ns;
}

static int64_t last_received_ns(const struct clock_interval *interval)
{
    return interval->run.pings[interval->run.count - 1].received_ns;
}

/* Gives an interval its pings and builds its bounds. It ends when the last ping was sent, since the
 * answer may have come after a step. */
static void set_run(struct intervals *set, struct clock_interval *interval, struct ping_run run)
{
    interval->run = run;
    interval->first_ns = run.pings[0].sent_ns;
    interval->last_ns = MAX(interval->first_ns, run.pings[run.count - 1].sent_ns);
    offset_bounds_destroy(interval->bounds);
    interval->bounds = offset_bounds_create();
    set->failed |= !interval->bounds;
    for (const struct ping *p = run.pings; p < run.pings + run.count && !set->failed; p++)
        set->failed = !offset_bounds_add_ping(interval->bounds, p->sent_ns, p->received_ns,
                                              p->answered_ns, p->returned_ns);
}

/* Measures the step between two consecutive intervals, by extrapolating both to the middle of the
 * gap. */
static void measure_jump(struct intervals *set, const struct clock_interval *before,
                         struct clock_interval *after)
{
    int64_t gap_ns =
        MIN(after->first_ns - before->last_ns, first_received_ns(after) - last_received_ns(before));
    int64_t left_ns = before->last_ns + MAX(gap_ns, 0) / 2;
    int64_t right_ns = after->first_ns - MAX(gap_ns, 0) / 2;
    struct time_estimate left = intervals_estimate(set, before, left_ns),
                         right = intervals_estimate(set, after, right_ns);

    after->jump_ns = (right.time_ns - right_ns) - (left.time_ns - left_ns);
    after->jump_error_ns = left.error_ns + right.error_ns +
                           llrint(OFFSET_BOUNDS_MAX_DRIFT * (double)llabs(after->jump_ns));
}

/* Adds one interval for each run of pings in the log. */
static void add_log(struct intervals *set, struct aligned_clock *clock, uint64_t reference,
                    struct ping_log *log)
{
    size_t number = set->intervals.count + 1;
    ping_runs runs = {0};

    set->failed |= !ping_log_split(log, &runs) || !ARRAY_RESERVE(set->intervals, runs.count);
    for (size_t i = 0; i < runs.count && !set->failed; i++) {
        struct clock_interval *interval = &set->intervals.items[set->intervals.count++];

        *interval =
            (struct clock_interval){clock, first_ref_of(set, reference), .log = number, .order = i};
        set_run(set, interval, runs.items[i]);
        if (i && !set->failed)
            measure_jump(set, interval - 1, interval);
    }
    free(runs.items);
}

/* Where a reference interval is to be split: between these two readings of the reference. */
struct ref_cut {
    size_t ref;
    int64_t before_ns, after_ns;
    int64_t jump_ns, jump_error_ns; /* 0 unless the reference stepped */
};

/* If interval i begins with a step within its reference interval, describes that step as a cut and
 * returns true. */
static bool step_before(const struct intervals *set, size_t i, struct ref_cut *cut)
{
    const struct clock_interval *interval = &set->intervals.items[i];

    if (!i || interval[-1].log != interval->log || interval[-1].ref != interval->ref)
        return false;
    *cut =
        (struct ref_cut){interval->ref, last_received_ns(interval - 1), first_received_ns(interval),
                         interval->jump_ns, interval->jump_error_ns};
    return true;
}

/* Whether interval i begins with a step of the same size and at the same time as the cut's. */
static bool shows_step(const struct intervals *set, size_t i, const struct ref_cut *cut)
{
    struct ref_cut own;

    return cut->jump_ns && step_before(set, i, &own) && own.ref == cut->ref &&
           llabs(own.jump_ns - cut->jump_ns) <= own.jump_error_ns + cut->jump_error_ns &&
           own.before_ns <= cut->after_ns - cut->jump_ns + cut->jump_error_ns &&
           cut->before_ns <= own.after_ns - own.jump_ns + own.jump_error_ns;
}

/* Whether the interval has pings on both sides of the cut, and so saw no step there. */
static bool spans_cut(const struct clock_interval *interval, const struct ref_cut *cut)
{
    return interval->ref == cut->ref && cut->before_ns <= cut->after_ns &&
           first_received_ns(interval) <= cut->before_ns &&
           last_received_ns(interval) > cut->after_ns;
}

/* Decides whether a step was the reference's own. It was if the reference's readings went back, or
 * if at least two hosts saw it, and more saw it than did not. Also narrows the cut to the time that
 * all of them allow. */
static bool reference_stepped(const struct intervals *set, struct ref_cut *cut)
{
    size_t seen = 0, unseen = 0;
    struct ref_cut narrow = *cut, own;

    for (size_t i = 0; i < set->intervals.count; i++) {
        if (shows_step(set, i, cut) && step_before(set, i, &own)) {
            seen++;
            narrow.before_ns = MAX(narrow.before_ns, own.before_ns);
            narrow.after_ns = MIN(narrow.after_ns, own.after_ns);
        }
    }
    for (size_t i = 0; i < set->intervals.count; i++)
        unseen += spans_cut(&set->intervals.items[i], &narrow);
    bool stepped = cut->after_ns < cut->before_ns || (seen >= 2 && seen > unseen);

    *cut = narrow;
    return stepped;
}

/* Splits interval i in two at the cut, dropping the pings inside the cut. The intervals stay in the
 * order of their logs. */
static void split_interval(struct intervals *set, size_t i, const struct ref_cut *cut)
{
    if (!ARRAY_RESERVE(set->intervals, 1)) {
        set->failed = true;
        return;
    }
    struct clock_interval *interval = &set->intervals.items[i];
    struct ping_run head = {interval->run.pings, 1}, tail = interval->run;

    while (head.count + 1 < tail.count && head.pings[head.count].received_ns <= cut->before_ns)
        head.count++;
    tail = (struct ping_run){tail.pings + head.count, tail.count - head.count};
    for (; tail.count > 1 && tail.pings->received_ns <= cut->after_ns; tail.count--)
        tail.pings++;
    memmove(interval + 1, interval, (set->intervals.count++ - i) * sizeof(*interval));
    interval[1].bounds = NULL;
    interval[1].jump_ns = 0;
    set_run(set, interval, head);
    set_run(set, interval + 1, tail);
}

/* Begins a new reference interval at the cut, and moves the later clock intervals into it. */
static void split_ref(struct intervals *set, const struct ref_cut *cut)
{
    size_t ref =
        add_ref(set, set->refs.items[cut->ref].reference, cut->jump_ns ? cut->ref : NO_REF);

    for (size_t i = 0; i < set->intervals.count && !set->failed; i++) {
        if (spans_cut(&set->intervals.items[i], cut))
            split_interval(set, i, cut);
    }
    for (size_t first = 0, end; first < set->intervals.count && !set->failed; first = end) {
        struct clock_interval *intervals = set->intervals.items;
        size_t shown = 0;

        for (end = first; end < set->intervals.count && intervals[end].log == intervals[first].log;
             end++)
            shown = !shown && shows_step(set, end, cut) ? end : shown;
        for (size_t i = first; i < end; i++) {
            bool later = first_received_ns(&intervals[i]) >= cut->after_ns &&
                         last_received_ns(&intervals[i]) > cut->before_ns;

            if (intervals[i].ref == cut->ref && (shown ? i >= shown : later))
                intervals[i].ref = ref;
        }
    }
}

static bool can_cut(const struct intervals *set)
{
    return !set->failed && set->refs.count < MAX_REFS;
}

static void cut_at_steps(struct intervals *set)
{
    struct ref_cut cut;

    for (size_t i = 0; i < set->intervals.count && can_cut(set); i++) {
        if (step_before(set, i, &cut) && cut.jump_ns && reference_stepped(set, &cut))
            split_ref(set, &cut);
    }
}

/* Whether the collector that `interval` pinged was away in the middle of it, and if so when.
 * `other` proves that if it has another reference, and belongs either to the same clock or to the
 * clock of that collector. */
static bool was_away(const struct intervals *set, const struct clock_interval *interval,
                     const struct clock_interval *other, struct ref_cut *cut)
{
    uint64_t reference = set->refs.items[interval->ref].reference;
    int64_t time_ns = other->first_ns;

    if (set->refs.items[other->ref].reference == reference)
        return false;
    if (other->clock == interval->clock && interval->first_ns < time_ns &&
        time_ns < interval->last_ns) {
        const struct ping *ping = interval->run.pings;

        while (ping[1].sent_ns < time_ns)
            ping++;
        time_ns = midway(ping[0].received_ns, ping[1].received_ns);
    } else if (other->clock->id != reference) {
        return false;
    }
    *cut = (struct ref_cut){interval->ref, time_ns, time_ns, 0, 0};
    return spans_cut(interval, cut);
}

static bool is_a_reference(const struct intervals *set, const struct aligned_clock *clock)
{
    for (const struct reference_interval *ref = set->refs.items; ref < ARRAY_END(set->refs);
         ref++) {
        if (ref->reference == clock->id)
            return true;
    }
    return false;
}

/* Cuts wherever interval `other` proves that a collector was away. If its clock never was a
 * reference, it can prove that only for that clock's own intervals, which are adjacent. */
static void cut_where_shown_absent(struct intervals *set, size_t other)
{
    const struct aligned_clock *clock = set->intervals.items[other].clock;
    struct clock_interval shown = set->intervals.items[other];
    bool tells_of_all = is_a_reference(set, clock);
    size_t i = tells_of_all ? 0 : other;
    struct ref_cut cut;

    while (i && set->intervals.items[i - 1].clock == clock)
        i--;
    for (; i < set->intervals.count && (tells_of_all || set->intervals.items[i].clock == clock) &&
           can_cut(set);
         i++) {
        if (was_away(set, &set->intervals.items[i], &shown, &cut))
            split_ref(set, &cut);
    }
}

/* A collector that returns to an earlier host begins a new reference interval there. Each cut moves
 * the intervals, so this repeats until a pass makes no cut. */
static void cut_at_absences(struct intervals *set)
{
    for (size_t known = 1; known < set->refs.count;) {
        known = set->refs.count;
        for (size_t other = 0; other < set->intervals.count; other++)
            cut_where_shown_absent(set, other);
    }
}

/* Sets the span of each reference interval, and adds a clock interval without pings for the
 * reference itself. */
static void add_own_intervals(struct intervals *set, const struct map *clocks)
{
    for (size_t i = 0; i < set->intervals.count; i++) {
        struct clock_interval *interval = &set->intervals.items[i];
        struct reference_interval *ref = &set->refs.items[interval->ref];

        interval->order = i;
        ref->first_ns = MIN(ref->first_ns, first_received_ns(interval));
        ref->last_ns = MAX(ref->last_ns, last_received_ns(interval));
    }
    for (size_t i = 0; i < set->refs.count; i++) {
        const struct reference_interval *ref = &set->refs.items[i];
        struct clock_interval own = {map_pointer(clocks, ref->reference), i,
                                     .first_ns = ref->first_ns, .last_ns = ref->last_ns};

        if (own.clock && own.first_ns <= own.last_ns)
            set->failed |= !ARRAY_PUSH(set->intervals, own);
    }
}

static int by_clock_and_time(const void *left, const void *right)
{
    const struct clock_interval *a = left, *b = right;

    return a->clock != b->clock ? COMPARE(a->clock->id, b->clock->id)
                                : COMPARE(a->first_ns, b->first_ns);
}

void intervals_find(struct intervals *set, const struct map *clocks)
{
    MAP_EACH (slot, clocks) {
        MAP_EACH (log, &((struct aligned_clock *)slot->pointer)->logs)
            add_log(set, slot->pointer, log->key, log->pointer);
    }
    cut_at_steps(set);
    cut_at_absences(set);
    if (!set->failed)
        add_own_intervals(set, clocks);
    ARRAY_SORT(set->intervals, by_clock_and_time);
}
