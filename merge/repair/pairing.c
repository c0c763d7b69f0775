#include "merge/repair/pairing.h"

#include <math.h>
#include <stdlib.h>

#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing_parts.h"

/* A shift needs a few pairs, or many if a difference then follows. */
#define MIN_OVERLAP 4
#define MIN_PAIRS_BEFORE_MISMATCH 32

/* The best shift must be this many times steadier than any other. */
#define CLEAR_LEAD 2

/* It takes more to overrule step numbers, or to move a clock by ends that are far from exact. */
#define DECISIVE_LEAD 3

struct verdicts {
    ARRAY(struct verdict) all;
};

static void unpair(const struct pairing *pairing, size_t from, size_t count)
{
    for (size_t i = from; i < from + count; i++)
        pairing->partners[i] = PAIRING_NONE;
}

/* Of pairs that numbers gave. Returns how many stand. */
static int64_t confirm(const struct pairing *pairing)
{
    struct evidence evidence;

    pairing_weigh_pairs(pairing, 0, pairing->other->count, &evidence);
    bool stands = evidence.pairs && (pairing->basis <= PAIRING_SAME_GROUP
                                         ? evidence.conflicts * 4 <= evidence.held
                                         : evidence.conflicts * 16 <= evidence.held &&
                                               pairing_judge(pairing, &evidence).steady);

    if (!stands)
        unpair(pairing, 0, pairing->other->count);
    return stands ? (int64_t)evidence.pairs : 0;
}

static int compare_classes(const struct labelled *a, const struct labelled *b)
{
    return a->label != b->label ? COMPARE(a->label, b->label) : COMPARE(a->signature, b->signature);
}

int pairing_compare_labelled(const void *left, const void *right)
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
            sorted[count++] = (struct labelled){label(&line->items[i]),
                                                pairing_signature(pairing, &line->items[i]), i};
    }
    array_sort(sorted, count, sizeof(*sorted), pairing_compare_labelled);
    return count;
}

size_t pairing_class_size(const struct labelled *at, const struct labelled *end)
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
        size_t a_size = order <= 0 ? pairing_class_size(a, a_end) : 0;
        size_t b_size = order >= 0 ? pairing_class_size(b, b_end) : 0;

        *in_common |= a->label == b->label;
        for (size_t i = 0; a_size == b_size && i < a_size; i++)
            pairing->partners[b[i].index] = (int64_t)a[i].index;
        a += a_size;
        b += b_size;
    }
    free(all);
    return both;
}

/* Whether the step numbers of two operations are further apart than those of a known pair. */
static bool steps_slip(const struct operation *a, const struct operation *b,
                       const struct operation *a_known, const struct operation *b_known)
{
    return MIN(a->step, b->step) >= 0 && MIN(a_known->step, b_known->step) >= 0 &&
           a->step - b->step != a_known->step - b_known->step;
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

        in_step = pairing_are_alike(pairing, a, b) && !steps_slip(a, b, a_known, b_known) &&
                  pairing_are_compatible(a, b, a_known, b_known) &&
                  (in_step || (op_holds_all(a->facts.op) &&
                               fabs(lead_ns) <= pairing_jitter_limit_ns(pairing, length_ns)));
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
    int64_t *partners = pairing->partners;
    int64_t count = (int64_t)pairing->other->count;

    for (int64_t j = 0; taken && j < count; j++) {
        if (partners[j] == PAIRING_NONE)
            continue;
        /* Windows are judged one by one, so two may claim the same. */
        if (taken[partners[j]])
            partners[j] = PAIRING_NONE;
        else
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

static bool begins_step(const struct line *window, size_t at)
{
    return !at || window->items[at].step != window->items[at - 1].step;
}

/* False if this cannot be where two windows begin to overlap. */
static bool try_shift(const struct pairing *pairing, const struct line *a, const struct line *b,
                      size_t i, size_t j, bool against_steps, struct verdict *verdict)
{
    size_t overlap = MIN(a->count - i, b->count - j), wanted = MIN(overlap, JUDGED_PAIRS);
    size_t needed = MIN(wanted, MIN_PAIRS_BEFORE_MISMATCH);
    /* One pair in this many may conflict. Those of other groups do, and are dropped later. */
    size_t rarity = pairing->result->excludes_other ? 2 : 8;
    const struct operation *as = a->items + i, *bs = b->items + j;
    struct evidence evidence;

    if (overlap < MIN(MIN_OVERLAP, MIN(a->count, b->count)) ||
        (against_steps && !(steps_differ(as, bs) && begins_step(a, i) && begins_step(b, j))))
        return false;
    pairing_clear_evidence(&evidence);
    for (size_t k = 0;
         k < wanted && (k < needed || evidence.conflicts * rarity <= wanted) &&
         pairing_are_alike(pairing, &as[k], &bs[k]) &&
         !(against_steps ? steps_slip(&as[k], &bs[k], as, bs) : steps_differ(&as[k], &bs[k]));
         k++)
        pairing_weigh(&evidence, &as[k], &bs[k]);
    if (evidence.pairs < needed)
        return false;
    *verdict = pairing_judge(pairing, &evidence);
    verdict->disputed = evidence.conflicts * 8 > evidence.held;
    verdict->impossible = evidence.conflicts * rarity > evidence.held;
    verdict->first_at = (size_t)(as - pairing->first->items);
    verdict->other_at = (size_t)(bs - pairing->other->items);
    verdict->same_length = !i && !j && a->count == b->count;
    return true;
}

static struct line window_at(const struct line *line, size_t at)
{
    struct line window = {line->items + at, 1};

    while (is_in_window(line, (int64_t)(at + window.count), window.items->worker))
        window.count++;
    return window;
}

/* Judges each way to lay a window of the other over one of the first. With `against_steps`, those
 * that lay a step on one with another number. */
static bool list_shifts(const struct pairing *pairing, const struct line *b, bool against_steps,
                        struct verdicts *shifts)
{
    struct line a;

    shifts->all.count = 0;
    for (size_t i = 0; i < pairing->first->count; i += a.count) {
        a = window_at(pairing->first, i);
        if (!ARRAY_RESERVE(shifts->all, a.count + b->count))
            return false;
        for (size_t k = 0; k + 1 < a.count + b->count; k++)
            shifts->all.count +=
                try_shift(pairing, &a, b, k < a.count ? k : 0, k < a.count ? 0 : k + 1 - a.count,
                          against_steps, &shifts->all.items[shifts->all.count]);
    }
    return true;
}

enum standing {
    STANDING_ALONE, /* there is nothing to compare it with */
    STANDING_ORDINARY,
    STANDING_OUT,
};

static enum standing standing_of(const struct verdict *verdict, const struct verdicts *shifts)
{
    double score = INFINITY, mean_score = INFINITY;

    for (size_t i = 0; i < shifts->all.count; i++) {
        const struct verdict *rival = &shifts->all.items[i];
        /* That a rival is short does not make this one more certain. */
        double penalty = fmin(rival->penalty, verdict->penalty);

        if (rival == verdict || isinf(rival->penalty))
            continue;
        score = fmin(score, (rival->jitter_ns + NOISE_NS) * penalty);
        mean_score = fmin(mean_score, (rival->mean_ns + NOISE_NS) * penalty);
    }
    if (isinf(score))
        return STANDING_ALONE;
    return verdict->score * DECISIVE_LEAD <= score ||
                   verdict->mean_score * DECISIVE_LEAD <= mean_score
               ? STANDING_OUT
               : STANDING_ORDINARY;
}

/* NULL unless the best by the mean stands out. */
static const struct verdict *outstanding(const struct verdicts *shifts)
{
    const struct verdict *best = NULL;

    for (size_t i = 0; i < shifts->all.count; i++) {
        if (!best || shifts->all.items[i].mean_score < best->mean_score)
            best = &shifts->all.items[i];
    }
    return best && !best->impossible && standing_of(best, shifts) == STANDING_OUT ? best : NULL;
}

/* Of shifts that timing cannot tell apart: the one that the clocks suggest as they are, or else
 * the one under which both windows are the same, which is a guess. */
static const struct verdict *steadiest(const struct verdicts *shifts, bool *is_guess)
{
    const struct verdict *best = NULL, *agreed = NULL, *same = NULL;
    size_t close = 0, agreeing = 0, same_count = 0;

    for (size_t i = 0; i < shifts->all.count; i++) {
        const struct verdict *v = &shifts->all.items[i];

        if (!v->impossible && (!best || v->score < best->score))
            best = v;
    }
    for (size_t i = 0; best && i < shifts->all.count; i++) {
        const struct verdict *v = &shifts->all.items[i];

        if (v->impossible || v->score > best->score * CLEAR_LEAD)
            continue;
        close++;
        if (v->clocks_agree && !agreeing++)
            agreed = v;
        if (v->same_length && !same_count++)
            same = v;
    }
    *is_guess = false;
    if (best && close == 1 && isfinite(best->score))
        return best;
    if (agreeing == 1)
        return agreed;
    *is_guess = same_count == 1 && !same->in_place;
    return same_count == 1 ? same : NULL;
}

/* Unrelated steps of a regular job end loosely together too, so a shift that is no better than that
 * must stand far out from all others before it may move a clock. */
static const struct verdict *choose_shift(const struct verdicts *shifts, bool *is_guess)
{
    const struct verdict *best = steadiest(shifts, is_guess);

    if ((!best || *is_guess || !best->exact) && outstanding(shifts)) {
        best = outstanding(shifts);
        *is_guess = false;
    }
    if (!best || !best->steady)
        return NULL;
    enum standing standing = standing_of(best, shifts);

    if (best->exact || best->in_place || standing == STANDING_OUT)
        return best;
    *is_guess = true;
    return best->disputed || (standing == STANDING_ORDINARY && best->holds_all) ? NULL : best;
}

/* Gives each window of the other one first pair. Against step numbers it makes no guess. */
static bool pair_by_timing(const struct pairing *pairing, bool against_steps)
{
    struct verdicts shifts = {0};
    struct line b;
    size_t after = 0;
    bool done = true;

    for (size_t j = 0; done && j < pairing->other->count; j += b.count) {
        bool is_guess = false;

        b = window_at(pairing->other, j);
        done = list_shifts(pairing, &b, against_steps, &shifts);
        const struct verdict *chosen = done ? choose_shift(&shifts, &is_guess) : NULL;

        if (chosen && chosen->first_at >= after && !(is_guess && against_steps)) {
            pairing->partners[chosen->other_at] = (int64_t)chosen->first_at;
            pairing->result->is_guess |= is_guess;
            after = chosen->first_at + 1;
        }
    }
    free(shifts.all.items);
    return done;
}

static bool overrules(const struct verdict *rival, const struct verdict *steps)
{
    if (rival->score * DECISIVE_LEAD < steps->jitter_ns + NOISE_NS ||
        (!steps->exact && rival->mean_score * DECISIVE_LEAD < steps->mean_ns + NOISE_NS))
        return rival->exact || !steps->in_place;
    return rival->exact && rival->clocks_agree && !steps->in_place &&
           rival->score <= steps->score * CLEAR_LEAD;
}

/* Keeps, replaces or drops the pairs that step numbers gave to the window at `at`. */
static void check_window(const struct pairing *pairing, size_t at, size_t count,
                         const struct verdict *steps, const struct verdicts *shifts)
{
    bool is_guess = false, groups_mix = pairing->result->excludes_other;
    const struct verdict *rival = choose_shift(shifts, &is_guess);
    enum standing standing = standing_of(steps, shifts);

    if (rival && !is_guess && overrules(rival, steps)) {
        unpair(pairing, at, count);
        pairing->partners[rival->other_at] = (int64_t)rival->first_at;
        return;
    }
    if (steps->exact || (steps->in_place && !groups_mix) || standing == STANDING_OUT)
        return;
    if (steps->holds_all && !steps->in_place &&
        (!steps->steady || (groups_mix && standing == STANDING_ORDINARY)))
        unpair(pairing, at, count);
    else
        pairing->result->is_guess |=
            standing == STANDING_ORDINARY || (steps->holds_all && !steps->in_place);
}

/* A profiler that was started a step later gives the same numbers to other steps. */
static bool check_steps(const struct pairing *pairing)
{
    struct verdicts shifts = {0};
    struct evidence evidence;
    struct line b;
    bool done = true;

    for (size_t j = 0; done && j < pairing->other->count; j += b.count) {
        b = window_at(pairing->other, j);
        pairing_weigh_pairs(pairing, j, b.count, &evidence);
        struct verdict steps = pairing_judge(pairing, &evidence);

        if (!evidence.pairs || (steps.exact && steps.in_place))
            continue;
        done = list_shifts(pairing, &b, true, &shifts);
        if (done)
            check_window(pairing, j, b.count, &steps, &shifts);
    }
    free(shifts.all.items);
    return done;
}

/* From some pairs to all. Returns how many stand, or -1. */
static int64_t complete(const struct pairing *pairing)
{
    if (!extend_all(pairing) || !pairing_drop_other_groups(pairing, NULL))
        return -1;
    int64_t pairs = confirm(pairing);

    if (!pairs)
        pairing->result->is_guess = false;
    else if (!pairing_drop_other_groups(pairing, pairing->result->excludes_other))
        return -1;
    return pairs;
}

static int64_t pair_by_order(const struct pairing *pairing)
{
    size_t count = 0;

    for (; count < MIN(pairing->first->count, pairing->other->count) &&
           pairing_are_alike(pairing, &pairing->first->items[count], &pairing->other->items[count]);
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

/* Sets *in_common and *are_apart if both have these labels, and they share one or none. */
static int64_t pair_by_numbers(const struct pairing *pairing, labeller *label, bool *in_common,
                               bool *are_apart)
{
    int labelled = pair_by_label(pairing, label, in_common);

    if (labelled < 0 || !pairing_drop_other_groups(pairing, NULL))
        return -1;
    *are_apart |= labelled && !*in_common;
    if (!confirm(pairing))
        return 0;
    return label == label_by_seq || check_steps(pairing) ? complete(pairing) : -1;
}

int64_t pairing_find(const struct line *first, const struct line *other, enum pairing_basis basis,
                     struct pairing_result *result)
{
    struct pairing pairing = {
        first, other, basis, result->partners, has_sizes(first) && has_sizes(other), result};
    bool share_seq = false, share_step = false, are_apart = false;
    int64_t pairs = 0;

    result->is_guess = false;
    unpair(&pairing, 0, other->count);
    if (!first->count || !other->count)
        return 0;
    if (basis == PAIRING_WHOLE)
        return pair_by_order(&pairing);
    if (seq_counts(first) && seq_counts(other))
        pairs = pair_by_numbers(&pairing, label_by_seq, &share_seq, &are_apart);
    /* Sequence numbers count from the group's start, so steps do not outweigh them. */
    if (!pairs && !(are_apart && basis == PAIRING_SAME_GROUP))
        pairs = pair_by_numbers(&pairing, label_by_step, &share_step, &are_apart);
    if (pairs || are_apart)
        return pairs;
    pairs = pair_by_timing(&pairing, false) ? complete(&pairing) : -1;
    if (!pairs && share_step)
        pairs = pair_by_timing(&pairing, true) ? complete(&pairing) : -1;
    return pairs;
}
