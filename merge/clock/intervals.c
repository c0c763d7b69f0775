#include "merge/clock/intervals.h"

#include <math.h>
#include <stdlib.h>

/* Pings that say otherwise come from no real clocks, and must not overflow what follows. */
#define MAX_SCALE_NS (INT64_C(1) << 61)

/* Beyond that, steps of the reference count as steps of each host. */
#define MAX_CUT_ERAS 256

void intervals_free(struct intervals *eras)
{
    for (size_t i = 0; i < eras->pieces.count; i++)
        offset_bounds_destroy(eras->pieces.items[i].corridor);
    free(eras->pieces.items);
    free(eras->all.items);
}

int64_t era_to_scale(const struct era *era, int64_t reference_ns)
{
    int64_t since_ns = CLAMP(reference_ns, -MAX_SCALE_NS, MAX_SCALE_NS) - era->origin_ns;
    int64_t scale_ns = era->scale_ns + since_ns + llrint(era->gain * (double)since_ns);

    return CLAMP(scale_ns, -MAX_SCALE_NS, MAX_SCALE_NS);
}

struct offset_bounds_fit intervals_fit(struct intervals *eras, const struct piece *piece,
                                       int64_t first_ns, int64_t last_ns)
{
    struct offset_bounds_fit fit = {0};

    if (piece->corridor && !eras->failed)
        eras->failed = !offset_bounds_fit(piece->corridor, first_ns, last_ns, &fit);
    return fit;
}

struct sight intervals_sight(struct intervals *eras, const struct piece *piece, int64_t time_ns)
{
    int64_t error_ns = intervals_fit(eras, piece, time_ns, time_ns).error_ns;

    if (piece->corridor && !eras->failed)
        time_ns = offset_bounds_apply(piece->corridor, time_ns);
    return (struct sight){era_to_scale(&eras->all.items[piece->era], time_ns), error_ns};
}

static size_t add_era(struct intervals *eras, uint64_t reference, size_t stepped_from)
{
    struct era era = {reference, INT64_MAX, INT64_MIN, stepped_from, .parent = NO_ERA};

    eras->failed |= !ARRAY_PUSH(eras->all, era);
    return eras->all.count - 1;
}

static size_t era_of(struct intervals *eras, uint64_t reference)
{
    for (size_t i = 0; i < eras->all.count; i++) {
        if (eras->all.items[i].reference == reference)
            return i;
    }
    return add_era(eras, reference, NO_ERA);
}

static int64_t first_heard_ns(const struct piece *piece)
{
    return piece->run.pings[0].received_ns;
}

static int64_t last_heard_ns(const struct piece *piece)
{
    return piece->run.pings[piece->run.count - 1].received_ns;
}

/* The last ping's answer may have come after a step. */
static void set_run(struct intervals *eras, struct piece *piece, struct ping_run run)
{
    piece->run = run;
    piece->first_ns = run.pings[0].sent_ns;
    piece->last_ns = MAX(piece->first_ns, run.pings[run.count - 1].sent_ns);
    offset_bounds_destroy(piece->corridor);
    piece->corridor = offset_bounds_create();
    eras->failed |= !piece->corridor;
    for (const struct ping *p = run.pings; p < run.pings + run.count && !eras->failed; p++)
        eras->failed = !offset_bounds_add_ping(piece->corridor, p->sent_ns, p->received_ns,
                                               p->answered_ns, p->returned_ns);
}

static void measure_jump(struct intervals *eras, const struct piece *before, struct piece *after)
{
    int64_t gap_ns =
        MIN(after->first_ns - before->last_ns, first_heard_ns(after) - last_heard_ns(before));
    int64_t left_ns = before->last_ns + MAX(gap_ns, 0) / 2;
    int64_t right_ns = after->first_ns - MAX(gap_ns, 0) / 2;
    struct sight left = intervals_sight(eras, before, left_ns),
                 right = intervals_sight(eras, after, right_ns);

    after->jump_ns = (right.time_ns - right_ns) - (left.time_ns - left_ns);
    after->jump_error_ns = left.error_ns + right.error_ns +
                           llrint(OFFSET_BOUNDS_MAX_DRIFT * (double)llabs(after->jump_ns));
}

static void add_log(struct intervals *eras, struct aligned_clock *clock, uint64_t reference,
                    struct ping_log *log)
{
    size_t number = eras->pieces.count + 1;
    ping_runs runs = {0};

    eras->failed |= !ping_log_split(log, &runs) || !ARRAY_RESERVE(eras->pieces, runs.count);
    for (size_t i = 0; i < runs.count && !eras->failed; i++) {
        struct piece *piece = &eras->pieces.items[eras->pieces.count++];

        *piece = (struct piece){clock, era_of(eras, reference), .log = number, .place = i};
        set_run(eras, piece, runs.items[i]);
        if (i && !eras->failed)
            measure_jump(eras, piece - 1, piece);
    }
    free(runs.items);
}

/* Where an era ends, by the reference's readings. */
struct cut {
    size_t era;
    int64_t before_ns, after_ns;
    int64_t jump_ns, jump_error_ns; /* 0 unless the reference stepped */
};

/* False unless piece i follows a step within its era. */
static bool step_before(const struct intervals *eras, size_t i, struct cut *cut)
{
    const struct piece *piece = &eras->pieces.items[i];

    if (!i || piece[-1].log != piece->log || piece[-1].era != piece->era)
        return false;
    *cut = (struct cut){piece->era, last_heard_ns(piece - 1), first_heard_ns(piece), piece->jump_ns,
                        piece->jump_error_ns};
    return true;
}

static bool shows(const struct intervals *eras, size_t i, const struct cut *cut)
{
    struct cut own;

    return cut->jump_ns && step_before(eras, i, &own) && own.era == cut->era &&
           llabs(own.jump_ns - cut->jump_ns) <= own.jump_error_ns + cut->jump_error_ns &&
           own.before_ns <= cut->after_ns - cut->jump_ns + cut->jump_error_ns &&
           cut->before_ns <= own.after_ns - own.jump_ns + own.jump_error_ns;
}

static bool spans(const struct piece *piece, const struct cut *cut)
{
    return piece->era == cut->era && cut->before_ns <= cut->after_ns &&
           first_heard_ns(piece) <= cut->before_ns && last_heard_ns(piece) > cut->after_ns;
}

/* It did if its readings went back, or if most of the hosts that were pinging saw the same. Narrows
 * the cut to what all of them allow. */
static bool reference_stepped(const struct intervals *eras, struct cut *cut)
{
    size_t seen = 0, unseen = 0;
    struct cut narrow = *cut, own;

    for (size_t i = 0; i < eras->pieces.count; i++) {
        if (shows(eras, i, cut) && step_before(eras, i, &own)) {
            seen++;
            narrow.before_ns = MAX(narrow.before_ns, own.before_ns);
            narrow.after_ns = MIN(narrow.after_ns, own.after_ns);
        }
    }
    for (size_t i = 0; i < eras->pieces.count; i++)
        unseen += spans(&eras->pieces.items[i], &narrow);
    bool stepped = cut->after_ns < cut->before_ns || (seen >= 2 && seen > unseen);

    *cut = narrow;
    return stepped;
}

/* Keeps the pieces in the order of their logs. */
static void divide(struct intervals *eras, size_t i, const struct cut *cut)
{
    if (!ARRAY_RESERVE(eras->pieces, 1)) {
        eras->failed = true;
        return;
    }
    struct piece *piece = &eras->pieces.items[i];
    struct ping_run head = {piece->run.pings, 1}, tail = piece->run;

    while (head.count + 1 < tail.count && head.pings[head.count].received_ns <= cut->before_ns)
        head.count++;
    tail = (struct ping_run){tail.pings + head.count, tail.count - head.count};
    for (; tail.count > 1 && tail.pings->received_ns <= cut->after_ns; tail.count--)
        tail.pings++;
    memmove(piece + 1, piece, (eras->pieces.count++ - i) * sizeof(*piece));
    piece[1].corridor = NULL;
    piece[1].jump_ns = 0;
    set_run(eras, piece, head);
    set_run(eras, piece + 1, tail);
}

static void begin_era(struct intervals *eras, const struct cut *cut)
{
    size_t era =
        add_era(eras, eras->all.items[cut->era].reference, cut->jump_ns ? cut->era : NO_ERA);

    for (size_t i = 0; i < eras->pieces.count && !eras->failed; i++) {
        if (spans(&eras->pieces.items[i], cut))
            divide(eras, i, cut);
    }
    for (size_t first = 0, end; first < eras->pieces.count && !eras->failed; first = end) {
        struct piece *pieces = eras->pieces.items;
        size_t shown = 0;

        for (end = first; end < eras->pieces.count && pieces[end].log == pieces[first].log; end++)
            shown = !shown && shows(eras, end, cut) ? end : shown;
        for (size_t i = first; i < end; i++) {
            bool later = first_heard_ns(&pieces[i]) >= cut->after_ns &&
                         last_heard_ns(&pieces[i]) > cut->before_ns;

            if (pieces[i].era == cut->era && (shown ? i >= shown : later))
                pieces[i].era = era;
        }
    }
}

static bool can_cut(const struct intervals *eras)
{
    return !eras->failed && eras->all.count < MAX_CUT_ERAS;
}

static void cut_at_steps(struct intervals *eras)
{
    struct cut cut;

    for (size_t i = 0; i < eras->pieces.count && can_cut(eras); i++) {
        if (step_before(eras, i, &cut) && cut.jump_ns && reference_stepped(eras, &cut))
            begin_era(eras, &cut);
    }
}

/* Whether the reference of `piece` was away while the clock of `other` pinged another, and when. */
static bool was_away(const struct intervals *eras, const struct piece *piece,
                     const struct piece *other, struct cut *cut)
{
    uint64_t reference = eras->all.items[piece->era].reference;
    int64_t time_ns = other->first_ns;

    if (eras->all.items[other->era].reference == reference)
        return false;
    if (other->clock == piece->clock && piece->first_ns < time_ns && time_ns < piece->last_ns) {
        const struct ping *ping = piece->run.pings;

        while (ping[1].sent_ns < time_ns)
            ping++;
        time_ns = midway(ping[0].received_ns, ping[1].received_ns);
    } else if (other->clock->id != reference) {
        return false;
    }
    *cut = (struct cut){piece->era, time_ns, time_ns, 0, 0};
    return spans(piece, cut);
}

static bool is_a_reference(const struct intervals *eras, const struct aligned_clock *clock)
{
    for (const struct era *era = eras->all.items; era < ARRAY_END(eras->all); era++) {
        if (era->reference == clock->id)
            return true;
    }
    return false;
}

/* The pings of a clock that never was a reference tell only of its own pieces, which lie together.
 */
static void cut_where_shown_absent(struct intervals *eras, size_t other)
{
    const struct aligned_clock *clock = eras->pieces.items[other].clock;
    struct piece shown = eras->pieces.items[other];
    bool tells_of_all = is_a_reference(eras, clock);
    size_t i = tells_of_all ? 0 : other;
    struct cut cut;

    while (i && eras->pieces.items[i - 1].clock == clock)
        i--;
    for (; i < eras->pieces.count && (tells_of_all || eras->pieces.items[i].clock == clock) &&
           can_cut(eras);
         i++) {
        if (was_away(eras, &eras->pieces.items[i], &shown, &cut))
            begin_era(eras, &cut);
    }
}

/* A collector that returns to a host begins a new era there. A cut moves the pieces, so they are
 * gone through until there is none. */
static void cut_at_absences(struct intervals *eras)
{
    for (size_t known = 1; known < eras->all.count;) {
        known = eras->all.count;
        for (size_t other = 0; other < eras->pieces.count; other++)
            cut_where_shown_absent(eras, other);
    }
}

static void add_own_pieces(struct intervals *eras, const struct map *clocks)
{
    for (size_t i = 0; i < eras->pieces.count; i++) {
        struct piece *piece = &eras->pieces.items[i];
        struct era *era = &eras->all.items[piece->era];

        piece->place = i;
        era->first_ns = MIN(era->first_ns, first_heard_ns(piece));
        era->last_ns = MAX(era->last_ns, last_heard_ns(piece));
    }
    for (size_t i = 0; i < eras->all.count; i++) {
        const struct era *era = &eras->all.items[i];
        struct piece own = {map_pointer(clocks, era->reference), i, .first_ns = era->first_ns,
                            .last_ns = era->last_ns};

        if (own.clock && own.first_ns <= own.last_ns)
            eras->failed |= !ARRAY_PUSH(eras->pieces, own);
    }
}

static int by_clock_and_time(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;

    return a->clock != b->clock ? COMPARE(a->clock->id, b->clock->id)
                                : COMPARE(a->first_ns, b->first_ns);
}

void intervals_find(struct intervals *eras, const struct map *clocks)
{
    MAP_EACH (slot, clocks) {
        MAP_EACH (log, &((struct aligned_clock *)slot->pointer)->logs)
            add_log(eras, slot->pointer, log->key, log->pointer);
    }
    cut_at_steps(eras);
    cut_at_absences(eras);
    if (!eras->failed)
        add_own_pieces(eras, clocks);
    ARRAY_SORT(eras->pieces, by_clock_and_time);
}
