/* The ways of pairing that rely on knowing the offset between the two clocks. */
#include <math.h>

#include "merge/repair/pairing_parts.h"

static double distance_ns(const struct comm_op *a, const struct comm_op *b)
{
    return fabs((double)a->end_ns - (double)b->end_ns);
}

/* Whether the operation after `at` is a better partner for `other` than the one at `at`. */
static bool next_is_closer(const struct pairing *pairing, const struct rank_ops *ops, size_t at,
                           const struct comm_op *other)
{
    return at + 1 < ops->count && pairing_are_alike(pairing, &ops->items[at + 1], other) &&
           distance_ns(&ops->items[at + 1], other) < distance_ns(&ops->items[at], other);
}

/* A collective that holds all ranks need only overlap its partner. Others must end with it. */
static bool ran_together(const struct comm_op *a, const struct comm_op *b)
{
    struct pairing_bounds bounds = pairing_bounds(a, b);

    if (!op_holds_all(a->attrs.op))
        return distance_ns(a, b) <= STAMP_ERROR_NS / 2.0;
    return bounds.low_ns <= STAMP_ERROR_NS && bounds.high_ns >= -STAMP_ERROR_NS;
}

bool pairing_by_ends(const struct pairing *pairing)
{
    const struct rank_ops *first = pairing->first, *other = pairing->other;
    size_t pairs = 0;

    for (size_t i = 0, j = 0; i < first->count && j < other->count;) {
        const struct comm_op *a = &first->items[i], *b = &other->items[j];

        if (pairing_are_alike(pairing, a, b) && ran_together(a, b) &&
            !next_is_closer(pairing, first, i, b) && !next_is_closer(pairing, other, j, a)) {
            pairing->partners[j++] = (int64_t)i++;
            pairs++;
        } else if (a->end_ns < b->end_ns) {
            i++;
        } else {
            j++;
        }
    }
    return pairs * 4 >= MIN(first->count, other->count) * 3;
}

static bool arrives_early(const struct comm_op *send, const struct comm_op *receive,
                          int64_t offset_ns)
{
    return (double)pairing_bounds(send, receive).low_ns - (double)offset_ns > STAMP_ERROR_NS;
}

bool pairing_are_in_order(const struct rank_ops *sends, const struct rank_ops *receives,
                          int64_t offset_ns)
{
    bool next_is_too_late = false;

    if (sends->count != receives->count)
        return false;
    for (size_t i = 0; i < sends->count; i++) {
        if (arrives_early(&sends->items[i], &receives->items[i], offset_ns))
            return false;
        if (i)
            next_is_too_late |= arrives_early(&sends->items[i], &receives->items[i - 1], offset_ns);
    }
    return next_is_too_late;
}
