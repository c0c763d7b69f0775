#include "merge/clock/alignment.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/clock/intervals.h"

/* A clock that went back by less than the gap between pings still shows them in order. */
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

/* How far the scale can have left the piece's era by the clock's time_ns. */
static int64_t seam_error_ns(struct intervals *eras, const struct piece *piece, int64_t time_ns)
{
    int64_t edge_ns = CLAMP(time_ns, piece->first_ns, piece->last_ns);
    double error = 0;

    if (edge_ns == time_ns || eras->all.count == 1)
        return 0;
    int64_t from_ns = intervals_sight(eras, piece, edge_ns).time_ns;
    int64_t to_ns = intervals_sight(eras, piece, time_ns).time_ns;

    for (const struct era *era = eras->all.items; era < ARRAY_END(eras->all); era++) {
        double beyond = (double)llabs(to_ns - era->seam_ns);

        if (era->parent != NO_ERA && era->seam_ns > MIN(from_ns, to_ns) &&
            era->seam_ns < MAX(from_ns, to_ns))
            error +=
                era->seam_error_ns + beyond * (era->gain_error + OFFSET_BOUNDS_WANDER * beyond / 2);
    }
    return capped(error);
}

/* Counts an error that holds between two readings, if there can be events. */
static void admit(struct aligned_clock *clock, int64_t first_ns, int64_t last_ns, int64_t error_ns)
{
    if (clock->used && first_ns <= clock->last_ns && last_ns >= clock->first_ns)
        clock->error_ns = MAX(clock->error_ns, error_ns);
}

static void add_corner(struct intervals *eras, const struct piece *piece, int64_t time_ns)
{
    if (eras->failed)
        return;
    int64_t reference_ns =
        piece->corridor ? offset_bounds_apply(piece->corridor, time_ns) : time_ns;

    eras->failed = !clock_map_add(&piece->clock->map, time_ns,
                                  era_to_scale(&eras->all.items[piece->era], reference_ns));
}

/* Maps the readings from first_ns to last_ns by this piece. */
static void follow(struct intervals *eras, const struct piece *piece, int64_t first_ns,
                   int64_t last_ns)
{
    struct aligned_clock *clock = piece->clock;
    int64_t from_ns = MAX(first_ns, clock->first_ns), to_ns = MIN(last_ns, clock->last_ns);

    if (clock->used && from_ns <= to_ns) {
        int64_t early_ns = seam_error_ns(eras, piece, from_ns);
        int64_t late_ns = seam_error_ns(eras, piece, to_ns);
        int64_t rounding_ns = 2;

        admit(clock, from_ns, to_ns,
              intervals_fit(eras, piece, from_ns, to_ns).error_ns + MAX(early_ns, late_ns) +
                  rounding_ns);
    }
    intervals_fit(eras, piece, first_ns, last_ns);
    add_corner(eras, piece, first_ns);
    for (size_t i = 0;
         piece->corridor && !eras->failed && i < offset_bounds_corners(piece->corridor); i++) {
        int64_t time_ns = offset_bounds_corner(piece->corridor, i).time_ns;

        if (time_ns > first_ns && time_ns < last_ns)
            add_corner(eras, piece, time_ns);
    }
    add_corner(eras, piece, last_ns);
}

/* The error of anything between what two pieces say, at two readings and between them. */
static int64_t error_between(struct intervals *eras, const struct piece *a, const struct piece *b,
                             int64_t first_ns, int64_t last_ns)
{
    int64_t a_ns = intervals_fit(eras, a, first_ns, last_ns).error_ns;
    int64_t b_ns = intervals_fit(eras, b, first_ns, last_ns).error_ns;
    double apart = 0;

    for (int end = 0; end < 2; end++) {
        int64_t time_ns = end ? last_ns : first_ns;
        int64_t by_a_ns = intervals_sight(eras, a, time_ns).time_ns;

        apart = fmax(apart, (double)llabs(intervals_sight(eras, b, time_ns).time_ns - by_a_ns));
    }
    return capped(apart + (double)MAX(a_ns, b_ns) + 2);
}

/* The step's stretch is in the clock's readings until place_steps(). */
static void add_step(struct intervals *eras, const struct piece *before, const struct piece *after)
{
    int64_t left_ns = intervals_sight(eras, before, before->last_ns).time_ns;
    int64_t passed_ns = intervals_sight(eras, after, after->first_ns).time_ns - left_ns;
    int64_t middle_ns = midway(before->last_ns, after->first_ns);
    struct clock_step step = {0, MIN(before->last_ns, after->first_ns),
                              MAX(before->last_ns, after->first_ns), 0, before->era == after->era};

    if (before->era == after->era)
        step.size_ns = -after->jump_ns;
    else
        step.size_ns = intervals_sight(eras, before, middle_ns).time_ns -
                       intervals_sight(eras, after, middle_ns).time_ns;
    int64_t repeated_ns = after->first_ns < before->last_ns
                              ? llabs(passed_ns) + llabs(passed_ns) / 500
                              : CLAMP(-step.size_ns, 0, HIDDEN_STEP_BACK_NS);

    step.first_ns -= repeated_ns;
    step.last_ns += repeated_ns;
    step.error_ns = error_between(eras, before, after, step.first_ns, step.last_ns);
    for (const struct piece *other = eras->pieces.items;
         other < ARRAY_END(eras->pieces) && step.is_unwitnessed; other++)
        step.is_unwitnessed =
            other->era != before->era || other->clock == before->clock || !other->corridor;
    eras->failed |= !ARRAY_PUSH(before->clock->steps, step);
}

static bool steps_into(const struct intervals *eras, const struct piece *before,
                       const struct piece *after)
{
    if (!before->corridor && !after->corridor)
        return eras->all.items[after->era].stepped_from == before->era;
    return before->log == after->log && before->place + 1 == after->place &&
           before->era == after->era;
}

/* The clock's reading, between two of its pieces, at which the scale changes eras. */
static int64_t find_seam(struct intervals *eras, const struct piece *a, const struct piece *b)
{
    const struct era *first = &eras->all.items[a->era], *second = &eras->all.items[b->era];
    int64_t time_ns = midway(a->last_ns, b->first_ns);

    for (int i = 0; i < 2 && (second->parent == a->era || first->parent == b->era); i++) {
        time_ns += (second->parent == a->era ? second : first)->seam_ns -
                   intervals_sight(eras, a, time_ns).time_ns;
        time_ns = CLAMP(time_ns, a->last_ns, MAX(a->last_ns, b->first_ns));
    }
    return time_ns;
}

/* The readings where one piece hands over to the next, with a straight line between. */
struct handover {
    int64_t leave_ns, enter_ns;
};

static struct handover hand_over(struct intervals *eras, const struct piece *a,
                                 const struct piece *b)
{
    struct handover over = {a->last_ns, MAX(b->first_ns, a->last_ns + 1)};

    if (a->era == b->era || steps_into(eras, a, b) || steps_into(eras, b, a))
        return over;
    int64_t seam_ns = find_seam(eras, a, b);
    struct sight left = intervals_sight(eras, a, seam_ns),
                 right = intervals_sight(eras, b, seam_ns);
    int64_t jump_ns = llabs(right.time_ns - left.time_ns),
            doubt_ns = left.error_ns + right.error_ns;
    int64_t seams_ns =
        seam_error_ns(eras, a, over.enter_ns) + seam_error_ns(eras, b, over.leave_ns);

    if (jump_ns > doubt_ns + seams_ns + 2) {
        add_step(eras, a, b);
        return over;
    }
    int64_t half_ns = capped((double)jump_ns + (double)doubt_ns + NS_PER_MS);

    over.leave_ns = MAX(over.leave_ns, seam_ns - half_ns);
    over.enter_ns = MIN(over.enter_ns, seam_ns + half_ns);
    seams_ns = seam_error_ns(eras, a, over.leave_ns) + seam_error_ns(eras, b, over.enter_ns);
    admit(a->clock, over.leave_ns, over.enter_ns,
          error_between(eras, a, b, over.leave_ns, over.enter_ns) + seams_ns);
    return over;
}

/* Where stretches overlap, as after two steps back, a reading can be off by both. */
static void place_steps(struct aligned_clock *clock)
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

static void measure_drift(struct intervals *eras, const struct piece *piece)
{
    struct offset_bounds_fit fit = intervals_fit(eras, piece, piece->first_ns, piece->last_ns);
    double gain = eras->all.items[piece->era].gain;

    piece->clock->drift_ppb = llround(((double)fit.drift_ppb - gain * 1e9) / (1 + gain));
}

/* The pieces are all of one clock's that lie in tied eras. */
static void map_clock(struct intervals *eras, const struct piece *first, const struct piece *end)
{
    struct aligned_clock *clock = first->clock;
    const struct piece *current = first, *longest = first;
    int64_t from_ns = clock->used ? MIN(clock->first_ns, first->first_ns) : first->first_ns;

    for (const struct piece *next = first; next < end; next++) {
        for (const struct piece *before = first; before < end; before++) {
            if (steps_into(eras, before, next))
                add_step(eras, before, next);
        }
        if (next->last_ns - next->first_ns > longest->last_ns - longest->first_ns)
            longest = next;
        if (next->last_ns <= current->last_ns)
            continue;
        struct handover over = hand_over(eras, current, next);

        follow(eras, current, from_ns, over.leave_ns);
        from_ns = over.enter_ns;
        current = next;
    }
    follow(eras, current, from_ns,
           clock->used ? MAX(clock->last_ns, current->last_ns) : current->last_ns);
    place_steps(clock);
    measure_drift(eras, longest);
    clock->is_tied = true;
    clock->is_reference = eras->all.count == 1 && !first->corridor && first + 1 == end;
    clock->error_ns *= !clock->is_reference;
}

static void drop_untied(struct intervals *eras)
{
    size_t kept = 0;

    for (struct piece *piece = eras->pieces.items; piece < ARRAY_END(eras->pieces); piece++) {
        if (eras->all.items[piece->era].is_tied)
            eras->pieces.items[kept++] = *piece;
        else
            offset_bounds_destroy(piece->corridor);
    }
    eras->pieces.count = kept;
}

/* Whether a piece of another era places the clock throughout `piece` as it does, only better.
 */
static bool outdoes(struct intervals *eras, const struct piece *other, const struct piece *piece)
{
    if (other->clock != piece->clock || other->era == piece->era)
        return false;
    for (int end = 0; end < 2; end++) {
        int64_t time_ns = end ? piece->last_ns : piece->first_ns;
        struct sight own = intervals_sight(eras, piece, time_ns),
                     better = intervals_sight(eras, other, time_ns);

        better.error_ns += seam_error_ns(eras, other, time_ns);
        if (better.error_ns >= own.error_ns ||
            llabs(own.time_ns - better.time_ns) > own.error_ns + better.error_ns)
            return false;
    }
    return true;
}

/* A host may get only a few pings through to a collector, and all of them late. */
static void drop_outdone(struct intervals *eras)
{
    struct piece *first = eras->pieces.items, *end = ARRAY_END(eras->pieces), *kept = first;

    for (struct piece *piece = first; piece < end; piece++) {
        const struct piece *before = kept > first ? kept - 1 : piece;
        const struct piece *after = piece + 1 < end ? piece + 1 : piece;

        if (piece_is_short(piece) && !steps_into(eras, before, piece) &&
            !steps_into(eras, piece, after) &&
            (outdoes(eras, before, piece) || outdoes(eras, after, piece)))
            offset_bounds_destroy(piece->corridor);
        else
            *kept++ = *piece;
    }
    eras->pieces.count = (size_t)(kept - first);
}

static void map_clocks(struct intervals *eras, uint64_t *reference)
{
    size_t root = eras->pieces.items[0].era;

    for (size_t i = eras->all.count; i-- > 0;) {
        const struct era *era = &eras->all.items[i];

        root = era->reference == *reference && era->first_ns <= era->last_ns ? i : root;
    }
    *reference = eras->all.items[root].reference;
    intervals_lend_gains(eras);
    intervals_tie(eras, root);
    drop_untied(eras);
    drop_outdone(eras);
    for (const struct piece *first = eras->pieces.items, *end; first < ARRAY_END(eras->pieces);
         first = end) {
        for (end = first + 1; end < ARRAY_END(eras->pieces) && end->clock == first->clock;)
            end++;
        map_clock(eras, first, end);
    }
}

bool alignment_solve(const struct map *clocks, uint64_t *reference)
{
    struct aligned_clock *own = map_pointer(clocks, *reference);
    struct intervals eras = {0};

    intervals_find(&eras, clocks);
    if (eras.pieces.count && !eras.failed)
        map_clocks(&eras, reference);
    else if (own)
        own->is_tied = own->is_reference = true;
    intervals_free(&eras);
    return !eras.failed;
}
