/* A clock that ran steadily from one era into another carries the scale across. */
#include <math.h>
#include <stdlib.h>

#include "merge/clock/intervals.h"

struct witness {
    const struct piece *known, *unknown;
    struct sight scale, reading; /* of one instant between the two pieces */
};

typedef ARRAY(struct witness) witnesses;

/* Finds those that lead into one era, from the tied era beside it. */
static void find_witnesses(struct intervals *eras, witnesses *found)
{
    found->count = 0;
    for (size_t i = 1; i < eras->pieces.count; i++) {
        const struct piece *a = &eras->pieces.items[i - 1], *b = a + 1;
        bool forward = eras->all.items[a->era].is_tied;
        struct witness witness = {.known = forward ? a : b, .unknown = forward ? b : a};

        if (a->clock != b->clock || forward == eras->all.items[b->era].is_tied ||
            (!a->corridor && !b->corridor))
            continue;
        witness.scale = intervals_sight(eras, witness.known, midway(a->last_ns, b->first_ns));
        witness.reading = intervals_sight(eras, witness.unknown, midway(a->last_ns, b->first_ns));
        eras->failed |= !ARRAY_PUSH(*found, witness);
    }
}

static int64_t error_of(const struct witness *witness)
{
    return witness->scale.error_ns + witness->reading.error_ns;
}

static bool agree(const struct witness *a, const struct witness *b)
{
    double apart = (double)(a->scale.time_ns - b->scale.time_ns);

    return fabs(apart - (double)(a->reading.time_ns - b->reading.time_ns)) <=
           (double)(error_of(a) + error_of(b)) + 2 * OFFSET_BOUNDS_MAX_DRIFT * fabs(apart);
}

static int by_error(const void *left, const void *right)
{
    const struct witness *a = left, *b = right;

    return error_of(a) != error_of(b) ? COMPARE(error_of(a), error_of(b))
                                      : COMPARE(a->known, b->known);
}

static bool is_backed(const struct witness *one, const witnesses *all)
{
    int votes = 0;

    for (const struct witness *other = all->items; other < ARRAY_END(*all); other++) {
        if (other->known->era == one->known->era && other->unknown->era == one->unknown->era)
            votes += agree(one, other) ? 1 : -1;
    }
    return votes > 0;
}

/* The sharpest, unless most of those between the same eras contradict it: then it stepped too. */
static const struct witness *choose(witnesses *all)
{
    ARRAY_SORT(*all, by_error);
    for (const struct witness *one = all->items; one < ARRAY_END(*all); one++) {
        if (is_backed(one, all))
            return one;
    }
    return all->items;
}

static void tie(struct intervals *eras, const struct witness *witness)
{
    struct era *era = &eras->all.items[witness->unknown->era];
    const struct era *parent = &eras->all.items[witness->known->era];
    struct offset_bounds_gain known =
        intervals_gain_towards(eras, witness->known, witness->unknown);
    struct offset_bounds_gain unknown =
        intervals_gain_towards(eras, witness->unknown, witness->known);
    bool forward = witness->known < witness->unknown;
    const struct piece *earlier = forward ? witness->known : witness->unknown;

    era->is_tied = true;
    era->origin_ns = witness->reading.time_ns;
    era->scale_ns = witness->scale.time_ns;
    era->gain =
        fmin(fmax((1 + known.value) / (1 + unknown.value) - 1, -2 * OFFSET_BOUNDS_MAX_DRIFT),
             2 * OFFSET_BOUNDS_MAX_DRIFT);
    era->parent = witness->known->era;
    era->seam_ns = midway(era_to_scale(parent, forward ? parent->last_ns : parent->first_ns),
                          era_to_scale(era, forward ? era->first_ns : era->last_ns));
    era->gain_error = known.error + unknown.error +
                      OFFSET_BOUNDS_WANDER * (double)llabs(earlier[1].first_ns - earlier->last_ns);
    era->seam_error_ns =
        (double)error_of(witness) + era->gain_error * (double)llabs(era->seam_ns - era->scale_ns);
}

void intervals_tie(struct intervals *eras, size_t root)
{
    witnesses found = {0};

    eras->all.items[root].is_tied = true;
    for (find_witnesses(eras, &found); found.count && !eras->failed; find_witnesses(eras, &found))
        tie(eras, choose(&found));
    free(found.items);
}
