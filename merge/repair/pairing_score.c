/* Measures how well a run of candidate pairs fits: whether one clock offset makes them all
 * possible, and how steadily the partners end together. */
#include <math.h>

#include "base/median.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing_parts.h"

/* The jitter allowed for CPU threads, which notice an operation's end only when they are
 * scheduled. */
#define THREAD_JITTER_NS NS_PER_MS

/* The ranks of one group differ in their misfit by less than this factor. */
#define CLEAR_MISFIT 4

int pairing_compare_classes(const struct labelled_op *a, const struct labelled_op *b)
{
    return a->label != b->label ? COMPARE(a->label, b->label) : COMPARE(a->signature, b->signature);
}

int pairing_compare_labelled(const void *left, const void *right)
{
    const struct labelled_op *a = left, *b = right;
    int order = pairing_compare_classes(a, b);

    return order ? order : COMPARE(a->index, b->index);
}

size_t pairing_class_size(const struct labelled_op *at, const struct labelled_op *end)
{
    size_t size = 1;

    while (at + size < end && !pairing_compare_classes(at, at + size))
        size++;
    return size;
}

struct pairing_bounds pairing_bounds(const struct comm_op *first, const struct comm_op *other)
{
    struct pairing_bounds bounds = {INT64_MIN, INT64_MAX, first->end_ns - other->end_ns};
    bool holds_all = op_holds_all(first->attrs.op);

    if ((holds_all || first->attrs.op == OP_SEND) && !other->attrs.end_is_unseen)
        bounds.low_ns = first->start_ns - other->end_ns;
    if (holds_all && !first->attrs.end_is_unseen)
        bounds.high_ns = first->end_ns - other->start_ns;
    return bounds;
}

uint64_t pairing_signature(const struct pairing *pairing, const struct comm_op *operation)
{
    enum op op = operation->attrs.op == OP_RECV ? OP_SEND : operation->attrs.op;
    bool sized = op == OP_ALLREDUCE || op == OP_BROADCAST || op == OP_REDUCE || op == OP_SEND;

    uint64_t size = (uint64_t)(pairing->compares_sizes && sized ? operation->attrs.bytes : 0);

    return (size ^ (uint64_t)operation->attrs.function << 24) << 8 | op;
}

bool pairing_are_alike(const struct pairing *pairing, const struct comm_op *a,
                       const struct comm_op *b)
{
    return pairing_signature(pairing, a) == pairing_signature(pairing, b) ||
           (a->attrs.op == b->attrs.op && a->attrs.function == b->attrs.function &&
            MIN(a->attrs.bytes, b->attrs.bytes) < 0);
}

bool pairing_are_compatible(const struct comm_op *a, const struct comm_op *b,
                            const struct comm_op *a_before, const struct comm_op *b_before)
{
    struct pairing_bounds now = pairing_bounds(a, b), before = pairing_bounds(a_before, b_before);
    double slack_ns =
        STAMP_ERROR_NS + fabs((double)(b->end_ns - b_before->end_ns)) * OFFSET_BOUNDS_MAX_DRIFT;

    return (double)MAX(now.low_ns, before.low_ns) - (double)MIN(now.high_ns, before.high_ns) <=
           slack_ns;
}

/* Collectives that hold all ranks are always compared. The ends of other operations say little, so
 * those are used only until the first such collective. */
static bool is_compared(const struct pair_stats *stats, const struct comm_op *operation)
{
    return op_holds_all(operation->attrs.op) || !stats->last_first ||
           !op_holds_all(stats->last_first->attrs.op);
}

void pairing_add_pair(struct pair_stats *stats, const struct comm_op *a, const struct comm_op *b)
{
    struct pairing_bounds bounds = pairing_bounds(a, b);
    const struct comm_op *a_before = stats->last_first, *b_before = stats->last_other;

    stats->pairs++;
    stats->zero_is_impossible |= bounds.low_ns > STAMP_ERROR_NS || bounds.high_ns < -STAMP_ERROR_NS;
    if (!is_compared(stats, a))
        return;
    stats->last_first = a;
    stats->last_other = b;
    if (!a_before || op_holds_all(a->attrs.op) != op_holds_all(a_before->attrs.op)) {
        stats->samples = stats->compared = 0;
        stats->sizes[0] = a->attrs.bytes;
        stats->ends[0] = (double)bounds.ends_ns;
        return;
    }
    stats->compared++;
    stats->conflicts += !pairing_are_compatible(a, b, a_before, b_before);
    if (stats->samples + 1 == SCORED_PAIRS)
        return;
    stats->changes[stats->samples] =
        fabs((double)bounds.ends_ns - (double)pairing_bounds(a_before, b_before).ends_ns);
    stats->waits += fabs((double)(a->start_ns - b->start_ns) -
                         (double)(a_before->start_ns - b_before->start_ns)) >
                    stats->changes[stats->samples] + STAMP_ERROR_NS;
    stats->lengths[stats->samples] = (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);
    stats->ends[++stats->samples] = (double)bounds.ends_ns;
    stats->sizes[stats->samples] = a->attrs.bytes;
}

void pairing_clear_stats(struct pair_stats *stats)
{
    memset(stats, 0, offsetof(struct pair_stats, changes));
}

double pairing_jitter_limit_ns(const struct pairing *pairing, double length_ns)
{
    if (pairing->first->items->library != LIBRARY_NCCL)
        return fmax(THREAD_JITTER_NS, length_ns / 4);
    return pairing->basis == PAIRING_DOUBTFUL ? fmax(STAMP_ERROR_NS / 2.0, length_ns / 50)
                                              : fmax(STAMP_ERROR_NS, length_ns / 4);
}

static int compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

struct pairing_misfit pairing_misfit(const struct rank_ops *first, const struct rank_ops *other,
                                     const struct pairing_result *result, bool share_a_clock)
{
    double ends[SCORED_PAIRS] = {0}, lengths[SCORED_PAIRS];
    size_t count = 0;

    for (size_t i = 0; i < other->count && count < SCORED_PAIRS; i++) {
        if (result->partners[i] == PAIRING_NONE)
            continue;
        const struct comm_op *a = &first->items[result->partners[i]], *b = &other->items[i];

        /* A broadcast's ranks leave at different times, so it serves only if nothing else does. */
        if (count && !op_holds_all(a->attrs.op) && !a->attrs.pairs_by_ends)
            continue;
        ends[count] = (double)(a->end_ns - b->end_ns);
        lengths[count++] = (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);
    }
    double offset_ns = share_a_clock ? 0 : median_of_reals(ends, count);

    for (size_t i = 0; i < count; i++)
        ends[i] = fabs(ends[i] - offset_ns);
    array_sort(ends, count, sizeof(*ends), compare_doubles);
    double misfit_ns = ends[count * 3 / 4];
    double usual_ns = fmax(STAMP_ERROR_NS / 2.0, median_of_reals(lengths, count) / 50);

    return (struct pairing_misfit){
        misfit_ns,
        fmax(CLEAR_MISFIT * misfit_ns, fmin(usual_ns, 2 * CLEAR_MISFIT * (misfit_ns + NOISE_NS)))};
}

/* The median jitter between pairs of equal size, or infinity if too few sizes recur. In a tree or a
 * long ring one rank ends before another by a time that depends on the size, which cancels out
 * here. */
static double jitter_by_size_ns(const struct pair_stats *stats)
{
    double changes[SCORED_PAIRS];
    size_t count = 0;

    for (size_t i = 1; i <= stats->samples; i++) {
        size_t before = i;

        while (before && stats->sizes[before - 1] != stats->sizes[i])
            before--;
        if (before)
            changes[count++] = fabs(stats->ends[i] - stats->ends[before - 1]);
    }
    return count >= MIN_SAMPLES_FOR_MEDIAN && count * 2 >= stats->samples
               ? median_of_reals(changes, count)
               : INFINITY;
}

struct shift_score pairing_score(const struct pairing *pairing, struct pair_stats *stats)
{
    double samples = (double)stats->samples;
    double jitter_ns = median_of_reals(stats->changes, stats->samples);
    double length_ns = median_of_reals(stats->lengths, stats->samples);

    if (jitter_ns > STAMP_ERROR_NS)
        jitter_ns = fmin(jitter_ns, jitter_by_size_ns(stats));
    double offset_ns = median_of_reals(stats->ends, stats->samples + 1);
    bool holds_all = stats->last_first && op_holds_all(stats->last_first->attrs.op);
    double mean_ns = 0;
    /* A few samples can be steady by chance. */
    double penalty = samples ? 1 + 32 / (samples * samples) : INFINITY;
    bool clocks_agree =
        !stats->zero_is_impossible && fabs(offset_ns) <= fmax(STAMP_ERROR_NS, 3 * jitter_ns);

    for (size_t i = 0; i < stats->samples; i++)
        mean_ns += stats->changes[i] / samples;
    double robust_ns = samples < MIN_SAMPLES_FOR_MEDIAN ? mean_ns : jitter_ns;
    /* A buffered send ends long before its receive, and some other send may end at a steady
     * distance from that receive. Steady ends prove something only if one side waits for the
     * other. */
    bool is_send = stats->last_first && stats->last_first->attrs.op == OP_SEND;

    return (struct shift_score){
        .may_be_chance = is_send && !clocks_agree && stats->waits * 4 <= stats->samples,
        .penalty = penalty,
        .jitter_ns = robust_ns,
        .score = (robust_ns + NOISE_NS) * penalty,
        .mean_ns = mean_ns,
        .mean_score = (mean_ns + NOISE_NS) * penalty,
        .steady = jitter_ns <= pairing_jitter_limit_ns(pairing, length_ns),
        .clocks_agree = clocks_agree,
        .exact = samples ? robust_ns * fmax(penalty / 2, 1) <= STAMP_ERROR_NS : !holds_all,
        .holds_all = holds_all,
        .in_place = clocks_agree || (holds_all && !stats->zero_is_impossible),
    };
}

void pairing_gather_stats(const struct pairing *pairing, size_t from, size_t count,
                          struct pair_stats *stats)
{
    pairing_clear_stats(stats);
    for (size_t i = from; i < from + count; i++) {
        if (pairing->partners[i] != PAIRING_NONE)
            pairing_add_pair(stats, &pairing->first->items[pairing->partners[i]],
                             &pairing->other->items[i]);
    }
}
