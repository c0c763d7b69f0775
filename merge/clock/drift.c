/* How fast the clocks run against each other. That outlasts an era, so a piece that is too short to
 * show it can learn it from those around it. */
#include <math.h>
#include <stdlib.h>

#include "merge/clock/intervals.h"

/* How many of a clock's pieces are asked, on each side. */
#define LENDERS 8

struct offset_bounds_gain intervals_gain_towards(struct intervals *eras, const struct piece *piece,
                                                 const struct piece *other)
{
    int64_t span_ns = MIN(piece->last_ns - piece->first_ns, INTERVALS_BASELINE_NS);
    int64_t from_ns = piece < other ? piece->last_ns - span_ns : piece->first_ns;
    double era_gain = eras->all.items[piece->era].gain;

    if (!piece->corridor)
        return (struct offset_bounds_gain){era_gain, 0};
    struct offset_bounds_gain lent = offset_bounds_known_gain(piece->corridor);
    struct sight from = intervals_sight(eras, piece, from_ns);
    struct sight to = intervals_sight(eras, piece, from_ns + span_ns);
    double span = (double)span_ns, error = (double)(from.error_ns + to.error_ns);

    if (error >= span * lent.error)
        return (struct offset_bounds_gain){lent.value + era_gain + lent.value * era_gain,
                                           lent.error};
    return (struct offset_bounds_gain){(double)(to.time_ns - from.time_ns) / span - 1,
                                       error / span + OFFSET_BOUNDS_WANDER * span / 2};
}

/* What various references gain on one clock during one piece. The first is the clock itself. */
struct loans {
    struct loan {
        uint64_t reference;
        struct offset_bounds_gain gain;
    } items[1 + 2 * LENDERS];
    size_t count;
};

static void add_loans(struct intervals *eras, const struct piece *piece, struct loans *loans)
{
    size_t at = (size_t)(piece - eras->pieces.items);

    for (size_t i = at - MIN(at, LENDERS); i < MIN(at + 1 + LENDERS, eras->pieces.count); i++) {
        const struct piece *lender = &eras->pieces.items[i];

        if (lender->clock != piece->clock || lender->era == piece->era || !lender->corridor)
            continue;
        struct offset_bounds_gain gain = intervals_gain_towards(eras, lender, piece);
        int64_t edge_ns = lender < piece ? lender->last_ns : lender->first_ns;

        gain.error += OFFSET_BOUNDS_WANDER * (double)MAX(llabs(piece->first_ns - edge_ns),
                                                         llabs(piece->last_ns - edge_ns));
        if (fabs(gain.value) <= OFFSET_BOUNDS_MAX_DRIFT)
            loans->items[loans->count++] =
                (struct loan){eras->all.items[lender->era].reference, gain};
    }
}

/* Two clocks are compared through a reference that both have met, which may be one of them. */
static void lend(struct intervals *eras, const struct piece *piece,
                 const struct loans *of_reference)
{
    struct loans of_clock = {{{.reference = piece->clock->id}}, 1};
    struct offset_bounds_gain best = {0, OFFSET_BOUNDS_MAX_DRIFT};

    add_loans(eras, piece, &of_clock);
    for (const struct loan *a = of_clock.items; a < ARRAY_END(of_clock); a++) {
        for (const struct loan *b = of_reference->items; b < ARRAY_END(*of_reference); b++) {
            double error = a->gain.error + b->gain.error;

            if (a->reference == b->reference && error < best.error)
                best = (struct offset_bounds_gain){(1 + a->gain.value) / (1 + b->gain.value) - 1,
                                                   error};
        }
    }
    offset_bounds_know_gain(piece->corridor, best);
}

void intervals_lend_gains(struct intervals *eras)
{
    const struct piece *first = eras->pieces.items, *end = ARRAY_END(eras->pieces);

    for (size_t era = 0; era < eras->all.count; era++) {
        struct loans of_reference = {{{.reference = eras->all.items[era].reference}}, 1};
        const struct piece *own = first;

        while (own < end && (own->era != era || own->corridor))
            own++;
        if (own < end)
            add_loans(eras, own, &of_reference);
        for (const struct piece *piece = first; piece < end; piece++) {
            if (piece->era == era && piece_is_short(piece))
                lend(eras, piece, &of_reference);
        }
    }
}
