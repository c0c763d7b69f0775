/* The ways of pairing that rely on knowing the offset between the two clocks. */
#include <math.h>

#include "merge/repair/pairing_parts.h"

/* How much later the first rank's operation ends than the other's. */
static double lead_ns(const struct pairing *pairing, const struct comm_op *a,
                      const struct comm_op *b)
{
    return (double)(a->end_ns - b->end_ns) - (double)pairing->result->clock_offset_ns;
}

/* Whether the operations at these places exist, are alike, and end within limit_ns. */
static bool are_closer(const struct pairing *pairing, size_t i, size_t j, double limit_ns)
{
    if (i >= pairing->first->count || j >= pairing->other->count)
        return false;
    const struct comm_op *a = &pairing->first->items[i], *b = &pairing->other->items[j];

    return pairing_are_alike(pairing, a, b) && fabs(lead_ns(pairing, a, b)) < limit_ns;
}

/* A collective that holds all ranks need only overlap its partner. Others must end with it. */
static double reach_ns(const struct comm_op *a, const struct comm_op *b, double lead)
{
    const struct comm_op *later = lead > 0 ? a : b;

    if (!op_holds_all(a->attrs.op))
        return STAMP_ERROR_NS / 2.0;
    return (double)(later->end_ns - later->start_ns) + STAMP_ERROR_NS;
}

bool pairing_by_ends(const struct pairing *pairing)
{
    const struct rank_ops *first = pairing->first, *other = pairing->other;
    size_t pairs = 0;

    for (size_t i = 0, j = 0; i < first->count && j < other->count;) {
        const struct comm_op *a = &first->items[i], *b = &other->items[j];
        double lead = lead_ns(pairing, a, b);

        if (are_closer(pairing, i, j, reach_ns(a, b, lead)) &&
            !are_closer(pairing, i + 1, j, fabs(lead)) &&
            !are_closer(pairing, i, j + 1, fabs(lead))) {
            pairing->partners[j++] = (int64_t)i++;
            pairs++;
        } else if (lead < 0) {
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
