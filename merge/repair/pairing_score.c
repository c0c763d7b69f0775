/* Judges a run of pairs by how well their times keep together. */
#include <math.h>
#include <stdlib.h>

#include "base/median.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing_parts.h"

/* Threads notice an end only as promptly as they are scheduled. */
#define THREAD_JITTER_NS NS_PER_MS

int pairing_compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

struct pairing_bounds pairing_bounds(const struct operation *first, const struct operation *other)
{
    bool holds_all = op_holds_all(first->facts.op);

    return (struct pairing_bounds){
        (holds_all || first->facts.op == OP_SEND) && !other->facts.end_is_unseen
            ? first->start_ns - other->end_ns
            : INT64_MIN,
        holds_all && !first->facts.end_is_unseen ? first->end_ns - other->start_ns : INT64_MAX,
        first->end_ns - other->end_ns,
    };
}

uint64_t pairing_signature(const struct pairing *pairing, const struct operation *operation)
{
    enum op op = operation->facts.op == OP_RECV ? OP_SEND : operation->facts.op;
    bool sized = op == OP_ALLREDUCE || op == OP_BROADCAST || op == OP_REDUCE || op == OP_SEND;

    return (uint64_t)(pairing->sizes_count && sized ? operation->facts.bytes : 0) << 8 | op;
}

bool pairing_are_alike(const struct pairing *pairing, const struct operation *a,
                       const struct operation *b)
{
    return pairing_signature(pairing, a) == pairing_signature(pairing, b) ||
           (a->facts.op == b->facts.op && MIN(a->facts.bytes, b->facts.bytes) < 0);
}

bool pairing_are_compatible(const struct operation *a, const struct operation *b,
                            const struct operation *a_before, const struct operation *b_before)
{
    struct pairing_bounds now = pairing_bounds(a, b), before = pairing_bounds(a_before, b_before);
    double slack_ns = STAMP_ERROR_NS + fabs((double)(b->end_ns - b_before->end_ns)) *
                                           OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6;

    return (double)MAX(now.low_ns, before.low_ns) - (double)MIN(now.high_ns, before.high_ns) <=
           slack_ns;
}

/* The ends of other operations tell little, but may be all there is. */
static bool is_witness(const struct evidence *evidence, const struct operation *operation)
{
    return op_holds_all(operation->facts.op) || !evidence->last_first ||
           !op_holds_all(evidence->last_first->facts.op);
}

void pairing_weigh(struct evidence *evidence, const struct operation *a, const struct operation *b)
{
    struct pairing_bounds bounds = pairing_bounds(a, b);
    const struct operation *a_before = evidence->last_first, *b_before = evidence->last_other;

    evidence->pairs++;
    evidence->zero_is_impossible |=
        bounds.low_ns > STAMP_ERROR_NS || bounds.high_ns < -STAMP_ERROR_NS;
    if (!is_witness(evidence, a))
        return;
    evidence->last_first = a;
    evidence->last_other = b;
    if (!a_before || op_holds_all(a->facts.op) != op_holds_all(a_before->facts.op)) {
        evidence->samples = evidence->held = 0;
        evidence->sizes[0] = a->facts.bytes;
        evidence->ends[0] = (double)bounds.ends_ns;
        return;
    }
    evidence->held++;
    evidence->conflicts += !pairing_are_compatible(a, b, a_before, b_before);
    if (evidence->samples + 1 == JUDGED_PAIRS)
        return;
    evidence->changes[evidence->samples] =
        fabs((double)bounds.ends_ns - (double)pairing_bounds(a_before, b_before).ends_ns);
    evidence->lengths[evidence->samples] =
        (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);
    evidence->ends[++evidence->samples] = (double)bounds.ends_ns;
    evidence->sizes[evidence->samples] = a->facts.bytes;
}

void pairing_clear_evidence(struct evidence *evidence)
{
    memset(evidence, 0, offsetof(struct evidence, changes));
}

double pairing_jitter_limit_ns(const struct pairing *pairing, double length_ns)
{
    if (pairing->first->items->library != LIBRARY_NCCL)
        return fmax(THREAD_JITTER_NS, length_ns / 4);
    return pairing->basis == PAIRING_DOUBTFUL ? fmax(STAMP_ERROR_NS / 2.0, length_ns / 50)
                                              : fmax(STAMP_ERROR_NS, length_ns / 4);
}

/* In a tree or a long ring one rank ends before another, by a time that depends on the size.
 * Between pairs of one size that cancels. Infinite if too few sizes recur. */
static double jitter_by_size_ns(const struct evidence *evidence)
{
    double changes[JUDGED_PAIRS];
    size_t count = 0;

    for (size_t i = 1; i <= evidence->samples; i++) {
        size_t before = i;

        while (before && evidence->sizes[before - 1] != evidence->sizes[i])
            before--;
        if (before)
            changes[count++] = fabs(evidence->ends[i] - evidence->ends[before - 1]);
    }
    return count >= MIN_SAMPLES_FOR_MEDIAN && count * 2 >= evidence->samples
               ? median_of_reals(changes, count)
               : INFINITY;
}

struct verdict pairing_judge(const struct pairing *pairing, struct evidence *evidence)
{
    double samples = (double)evidence->samples;
    double jitter_ns = median_of_reals(evidence->changes, evidence->samples);

    if (jitter_ns > STAMP_ERROR_NS)
        jitter_ns = fmin(jitter_ns, jitter_by_size_ns(evidence));
    double offset_ns = median_of_reals(evidence->ends, evidence->samples + 1);
    bool holds_all = evidence->last_first && op_holds_all(evidence->last_first->facts.op);
    double mean_ns = 0;
    /* A few samples can be steady by chance. */
    double penalty = samples ? 1 + 32 / (samples * samples) : INFINITY;
    bool clocks_agree =
        !evidence->zero_is_impossible && fabs(offset_ns) <= fmax(STAMP_ERROR_NS, 3 * jitter_ns);

    for (size_t i = 0; i < evidence->samples; i++)
        mean_ns += evidence->changes[i] / samples;
    double firm_ns = samples < MIN_SAMPLES_FOR_MEDIAN ? mean_ns : jitter_ns;

    return (struct verdict){
        .penalty = penalty,
        .jitter_ns = firm_ns,
        .score = (firm_ns + NOISE_NS) * penalty,
        .mean_ns = mean_ns,
        .mean_score = (mean_ns + NOISE_NS) * penalty,
        .steady = jitter_ns <= pairing_jitter_limit_ns(
                                   pairing, median_of_reals(evidence->lengths, evidence->samples)),
        .clocks_agree = clocks_agree,
        .exact = samples ? firm_ns * fmax(penalty / 2, 1) <= STAMP_ERROR_NS : !holds_all,
        .holds_all = holds_all,
        .in_place = clocks_agree || (holds_all && !evidence->zero_is_impossible),
    };
}

void pairing_weigh_pairs(const struct pairing *pairing, size_t from, size_t count,
                         struct evidence *evidence)
{
    pairing_clear_evidence(evidence);
    for (size_t i = from; i < from + count; i++) {
        if (pairing->partners[i] != PAIRING_NONE)
            pairing_weigh(evidence, &pairing->first->items[pairing->partners[i]],
                          &pairing->other->items[i]);
    }
}
