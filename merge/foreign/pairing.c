#include "merge/foreign/pairing.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "merge/corridor.h"

/* By how much a profiler's own times may be off, as between a GPU and its host. */
#define STAMP_ERROR_NS (50 * NS_PER_US)

/* Threads notice an end only as promptly as they are scheduled. */
#define THREAD_JITTER_NS NS_PER_MS

/* A shift is judged by its first pairs. It needs a few, or many if a difference then follows. */
#define JUDGED_PAIRS 128
#define MIN_OVERLAP 4
#define MIN_PAIRS_BEFORE_MISMATCH 32

/* The best shift must be this many times steadier than any other. */
#define CLEAR_LEAD 2

struct pairing {
    const struct line *first, *other;
    enum pairing_basis basis;
    int64_t *partners;
    bool sizes_count;
};

/* What a run of pairs says of itself. */
struct evidence {
    size_t pairs, held, conflicts, samples;
    const struct operation *last_first, *last_other; /* the latest pair with bounds */
    bool zero_is_impossible;
    double changes[JUDGED_PAIRS], lengths[JUDGED_PAIRS], ends[JUDGED_PAIRS];
};

struct verdict {
    size_t first_at, other_at;
    double score; /* lower is better */
    bool steady, clocks_agree, same_length;
};

static int compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

double pairing_median(double *values, size_t count)
{
    array_sort(values, count, sizeof(*values), compare_doubles);
    return count ? (values[(count - 1) / 2] + values[count / 2]) / 2 : 0;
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

/* Equal for partners. The ranks of an all-to-all, for one, need not agree on a size. */
static uint64_t signature(const struct pairing *pairing, const struct operation *operation)
{
    enum op op = operation->facts.op == OP_RECV ? OP_SEND : operation->facts.op;
    bool sized = op == OP_ALLREDUCE || op == OP_BROADCAST || op == OP_REDUCE || op == OP_SEND;

    return (uint64_t)(pairing->sizes_count && sized ? operation->facts.bytes : 0) << 8 | op;
}

static bool are_alike(const struct pairing *pairing, const struct operation *a,
                      const struct operation *b)
{
    return signature(pairing, a) == signature(pairing, b) ||
           (a->facts.op == b->facts.op && MIN(a->facts.bytes, b->facts.bytes) < 0);
}

/* Whether one offset, drifting a little, suits both pairs. */
static bool are_compatible(const struct operation *a, const struct operation *b,
                           const struct operation *a_before, const struct operation *b_before)
{
    struct pairing_bounds now = pairing_bounds(a, b), before = pairing_bounds(a_before, b_before);
    double slack_ns = STAMP_ERROR_NS +
                      fabs((double)(b->end_ns - b_before->end_ns)) * CORRIDOR_MAX_DRIFT_PPM * 1e-6;

    return (double)MAX(now.low_ns, before.low_ns) - (double)MIN(now.high_ns, before.high_ns) <=
           slack_ns;
}

/* The ends of other operations tell little, but may be all there is. */
static bool is_witness(const struct evidence *evidence, const struct operation *operation)
{
    return op_holds_all(operation->facts.op) || !evidence->last_first ||
           !op_holds_all(evidence->last_first->facts.op);
}

static void weigh(struct evidence *evidence, const struct operation *a, const struct operation *b)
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
        evidence->ends[0] = (double)bounds.ends_ns;
        return;
    }
    evidence->held++;
    evidence->conflicts += !are_compatible(a, b, a_before, b_before);
    if (evidence->samples + 1 == JUDGED_PAIRS)
        return;
    evidence->changes[evidence->samples] =
        fabs((double)bounds.ends_ns - (double)pairing_bounds(a_before, b_before).ends_ns);
    evidence->lengths[evidence->samples] =
        (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);
    evidence->ends[++evidence->samples] = (double)bounds.ends_ns;
}

static void clear_evidence(struct evidence *evidence)
{
    memset(evidence, 0, offsetof(struct evidence, changes));
}

/* How far the ends of true partners may wander against each other. */
static double jitter_limit_ns(const struct pairing *pairing, double length_ns)
{
    if (pairing->first->items->library != LIBRARY_NCCL)
        return fmax(THREAD_JITTER_NS, length_ns / 4);
    return pairing->basis == PAIRING_DOUBTFUL ? fmax(STAMP_ERROR_NS / 2.0, length_ns / 50)
                                              : fmax(STAMP_ERROR_NS, length_ns / 4);
}

static struct verdict judge(const struct pairing *pairing, struct evidence *evidence)
{
    double samples = (double)evidence->samples;
    double jitter_ns = pairing_median(evidence->changes, evidence->samples);
    double offset_ns = pairing_median(evidence->ends, evidence->samples + 1);

    return (struct verdict){
        /* A few samples can be steady by chance, and below some microseconds all is noise. */
        .score = samples ? (jitter_ns + 2 * NS_PER_US) * (1 + 32 / (samples * samples)) : INFINITY,
        .steady = jitter_ns <=
                  jitter_limit_ns(pairing, pairing_median(evidence->lengths, evidence->samples)),
        .clocks_agree =
            !evidence->zero_is_impossible && fabs(offset_ns) <= fmax(STAMP_ERROR_NS, 3 * jitter_ns),
    };
}

/* Of pairs that numbers gave. Returns how many stand. */
static int64_t confirm(const struct pairing *pairing)
{
    struct evidence evidence;

    clear_evidence(&evidence);
    for (size_t i = 0; i < pairing->other->count; i++) {
        if (pairing->partners[i] != PAIRING_NONE)
            weigh(&evidence, &pairing->first->items[pairing->partners[i]],
                  &pairing->other->items[i]);
    }
    bool stands = evidence.pairs && (pairing->basis <= PAIRING_SAME_GROUP
                                         ? evidence.conflicts * 4 <= evidence.held
                                         : evidence.conflicts * 16 <= evidence.held &&
                                               judge(pairing, &evidence).steady);

    for (size_t i = 0; i < pairing->other->count && !stands; i++)
        pairing->partners[i] = PAIRING_NONE;
    return stands ? (int64_t)evidence.pairs : 0;
}

struct labelled {
    int64_t label;
    uint64_t signature;
    size_t index;
};

static int compare_classes(const struct labelled *a, const struct labelled *b)
{
    return a->label != b->label ? COMPARE(a->label, b->label) : COMPARE(a->signature, b->signature);
}

static int compare_labelled(const void *left, const void *right)
{
    const struct labelled *a = left, *b = right;
    return compare_classes(a, b) ? compare_classes(a, b) : COMPARE(a->index, b->index);
}

typedef int64_t labeller(const struct operation *operation);

static int64_t label_by_seq(const struct operation *operation)
{
    /* Each end counts its messages to all peers together. */
    return op_family(operation->facts.op) == FAMILY_COLLECTIVE ? operation->facts.seq : -1;
}

static int64_t label_by_step(const struct operation *operation)
{
    return operation->step;
}

static size_t sort_by_label(const struct pairing *pairing, const struct line *line, labeller *label,
                            struct labelled *sorted)
{
    size_t count = 0;

    for (size_t i = 0; i < line->count; i++) {
        if (label(&line->items[i]) >= 0)
            sorted[count++] =
                (struct labelled){label(&line->items[i]), signature(pairing, &line->items[i]), i};
    }
    array_sort(sorted, count, sizeof(*sorted), compare_labelled);
    return count;
}

static size_t class_size(const struct labelled *at, const struct labelled *end)
{
    size_t size = 1;

    while (at + size < end && !compare_classes(at, at + size))
        size++;
    return size;
}

/* Among those with one label and signature the order decides, if both have equally many. Sets
 * *in_common if any label is on both sides, and returns whether both have labels, or -1. */
static int pair_by_label(const struct pairing *pairing, labeller *label, bool *in_common)
{
    struct labelled *all = calloc(pairing->first->count + pairing->other->count, sizeof(*all));

    if (!all)
        return -1;
    const struct labelled *a = all, *a_end = a + sort_by_label(pairing, pairing->first, label, all);
    const struct labelled *b = a_end, *b_end = b + sort_by_label(pairing, pairing->other, label,
                                                                 all + (a_end - all));
    bool both = a < a_end && b < b_end;

    while (a < a_end && b < b_end) {
        int order = compare_classes(a, b);
        size_t a_size = order <= 0 ? class_size(a, a_end) : 0;
        size_t b_size = order >= 0 ? class_size(b, b_end) : 0;

        *in_common |= a->label == b->label;
        for (size_t i = 0; a_size == b_size && i < a_size; i++)
            pairing->partners[b[i].index] = (int64_t)a[i].index;
        a += a_size;
        b += b_size;
    }
    free(all);
    return both;
}

static bool steps_differ(const struct operation *a, const struct operation *b)
{
    return a->step >= 0 && b->step >= 0 && a->step != b->step;
}

static bool is_in_window(const struct line *line, int64_t at, uint32_t worker)
{
    return at >= 0 && (size_t)at < line->count && line->items[at].worker == worker;
}

/* From a pair, in one direction: pairs what is still free for as long as the times agree, and
 * passes over an operation that the other rank's profiler dropped. */
static void extend(const struct pairing *pairing, bool *taken, int64_t i, int64_t j, int step)
{
    const struct operation *a_known = &pairing->first->items[i],
                           *b_known = &pairing->other->items[j];
    bool in_step = true;

    for (i += step, j += step; is_in_window(pairing->first, i, a_known->worker) && !taken[i] &&
                               is_in_window(pairing->other, j, b_known->worker) &&
                               pairing->partners[j] == PAIRING_NONE;) {
        const struct operation *a = &pairing->first->items[i], *b = &pairing->other->items[j];
        double lead_ns =
            (double)(a->end_ns - a_known->end_ns) - (double)(b->end_ns - b_known->end_ns);
        double length_ns = (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);

        in_step = are_alike(pairing, a, b) && !steps_differ(a, b) &&
                  are_compatible(a, b, a_known, b_known) &&
                  (in_step || (op_holds_all(a->facts.op) &&
                               fabs(lead_ns) <= jitter_limit_ns(pairing, length_ns)));
        if (!in_step) {
            *(lead_ns * step < 0 ? &i : &j) += step;
            continue;
        }
        pairing->partners[j] = i;
        taken[i] = true;
        if (op_holds_all(a->facts.op) || !op_holds_all(a_known->facts.op)) {
            a_known = a;
            b_known = b;
        }
        i += step;
        j += step;
    }
}

static bool extend_all(const struct pairing *pairing)
{
    bool *taken = calloc(pairing->first->count, sizeof(*taken));
    const int64_t *partners = pairing->partners;
    int64_t count = (int64_t)pairing->other->count;

    for (int64_t j = 0; taken && j < count; j++) {
        if (partners[j] != PAIRING_NONE)
            taken[partners[j]] = true;
    }
    for (int64_t j = 0; taken && j < count; j++) {
        if (partners[j] == PAIRING_NONE)
            continue;
        extend(pairing, taken, partners[j], j, -1);
        extend(pairing, taken, partners[j], j, 1);
    }
    free(taken);
    return taken;
}

/* False if this cannot be where two windows begin to overlap. */
static bool try_shift(const struct pairing *pairing, const struct line *a, const struct line *b,
                      size_t i, size_t j, struct verdict *verdict)
{
    size_t overlap = MIN(a->count - i, b->count - j), wanted = MIN(overlap, JUDGED_PAIRS);
    struct evidence evidence;

    if (overlap < MIN(MIN_OVERLAP, MIN(a->count, b->count)))
        return false;
    clear_evidence(&evidence);
    for (size_t k = 0; k < wanted && evidence.conflicts * 8 <= wanted &&
                       are_alike(pairing, &a->items[i + k], &b->items[j + k]) &&
                       !steps_differ(&a->items[i + k], &b->items[j + k]);
         k++)
        weigh(&evidence, &a->items[i + k], &b->items[j + k]);
    if (evidence.pairs < MIN(wanted, MIN_PAIRS_BEFORE_MISMATCH) ||
        evidence.conflicts * 8 > evidence.held)
        return false;
    *verdict = judge(pairing, &evidence);
    verdict->first_at = (size_t)(a->items - pairing->first->items) + i;
    verdict->other_at = (size_t)(b->items - pairing->other->items) + j;
    verdict->same_length = !i && !j && a->count == b->count;
    return true;
}

/* Of shifts that timing cannot tell apart: the one that the clocks suggest as they are, or else
 * the one under which both windows are the same. */
static const struct verdict *choose_shift(const struct verdict *verdicts, size_t count)
{
    const struct verdict *best = verdicts, *agreed = NULL, *same = NULL;
    size_t close = 0, agreeing = 0, same_count = 0;

    for (size_t i = 1; i < count; i++)
        best = verdicts[i].score < best->score ? &verdicts[i] : best;
    for (const struct verdict *v = verdicts; v < verdicts + count; v++) {
        if (v->score > best->score * CLEAR_LEAD)
            continue;
        close++;
        if (v->clocks_agree && !agreeing++)
            agreed = v;
        if (v->same_length && !same_count++)
            same = v;
    }
    if (close != 1 || !isfinite(best->score))
        best = agreeing == 1 ? agreed : same_count == 1 ? same : NULL;
    return best && best->steady ? best : NULL;
}

static struct line window_at(const struct line *line, size_t at)
{
    struct line window = {line->items + at, 1};

    while (is_in_window(line, (int64_t)(at + window.count), window.items->worker))
        window.count++;
    return window;
}

/* Gives each window of the other one first pair. */
static bool pair_by_timing(const struct pairing *pairing)
{
    ARRAY(struct verdict) verdicts = {0};
    struct line a, b;
    size_t after = 0;

    for (size_t j = 0; j < pairing->other->count; j += b.count) {
        b = window_at(pairing->other, j);
        verdicts.count = 0;
        for (size_t i = 0; i < pairing->first->count; i += a.count) {
            a = window_at(pairing->first, i);
            if (!ARRAY_RESERVE(verdicts, a.count + b.count)) {
                free(verdicts.items);
                return false;
            }
            for (size_t k = 0; k + 1 < a.count + b.count; k++)
                verdicts.count +=
                    try_shift(pairing, &a, &b, k < a.count ? k : 0,
                              k < a.count ? 0 : k + 1 - a.count, &verdicts.items[verdicts.count]);
        }
        const struct verdict *chosen =
            verdicts.count ? choose_shift(verdicts.items, verdicts.count) : NULL;

        if (chosen && chosen->first_at >= after) {
            pairing->partners[chosen->other_at] = (int64_t)chosen->first_at;
            after = chosen->first_at + 1;
        }
    }
    free(verdicts.items);
    return true;
}

static int64_t pair_by_order(const struct pairing *pairing)
{
    size_t count = 0;

    for (; count < MIN(pairing->first->count, pairing->other->count) &&
           are_alike(pairing, &pairing->first->items[count], &pairing->other->items[count]);
         count++)
        pairing->partners[count] = (int64_t)count;
    return confirm(pairing);
}

static bool has_sizes(const struct line *line)
{
    for (size_t i = 0; i < line->count; i++) {
        if (line->items[i].facts.bytes >= 0 && line->items[i].facts.op != OP_BARRIER)
            return true;
    }
    return false;
}

/* What is taken for the number may be something else, in a version that we do not know. */
static bool seq_counts(const struct line *line)
{
    int64_t lowest = INT64_MAX, highest = -1, count = 0;

    for (size_t i = 0; i < line->count; i++) {
        if (line->items[i].facts.seq < 0)
            continue;
        lowest = MIN(lowest, line->items[i].facts.seq);
        highest = MAX(highest, line->items[i].facts.seq);
        count++;
    }
    return count && highest - lowest >= (count - 1) / 2;
}

int64_t pairing_find(const struct line *first, const struct line *other, enum pairing_basis basis,
                     int64_t *partners)
{
    static labeller *const labellers[] = {label_by_seq, label_by_step};
    struct pairing pairing = {first, other, basis, partners, has_sizes(first) && has_sizes(other)};
    bool are_apart = false;

    for (size_t i = 0; i < other->count; i++)
        partners[i] = PAIRING_NONE;
    if (!first->count || !other->count)
        return 0;
    if (basis == PAIRING_WHOLE)
        return pair_by_order(&pairing);
    for (size_t i = !(seq_counts(first) && seq_counts(other)); i < ARRAY_LEN(labellers); i++) {
        bool in_common = false;
        int labelled = pair_by_label(&pairing, labellers[i], &in_common);

        if (labelled < 0)
            return -1;
        if (confirm(&pairing))
            return extend_all(&pairing) ? confirm(&pairing) : -1;
        are_apart |= labelled && !in_common;
    }
    if (are_apart)
        return 0;
    return pair_by_timing(&pairing) && extend_all(&pairing) ? confirm(&pairing) : -1;
}
