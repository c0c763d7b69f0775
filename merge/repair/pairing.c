#include "merge/repair/pairing.h"

#include <math.h>
#include <stdlib.h>

#include "merge/repair/pairing_parts.h"

/* A shift needs this many pairs, or the larger number if the lists stop being alike after them. */
#define MIN_OVERLAP 4
#define MIN_PAIRS_BEFORE_MISMATCH 32

/* The best shift must be this many times steadier than any other. */
#define CLEAR_LEAD 2

/* A larger lead is needed to overrule step numbers, or to move a clock on the evidence of ends that
 * are not exact. */
#define DECISIVE_LEAD 3

typedef ARRAY(struct shift_score) shift_list;

static void unpair(const struct pairing *pairing, size_t from, size_t count)
{
    for (size_t i = from; i < from + count; i++)
        pairing->partners[i] = PAIRING_NONE;
}

/* Keeps the current pairs if their times are plausible, and otherwise drops them all. The test is
 * stricter if the group is only inferred. Returns how many pairs remain. */
static int64_t confirm(const struct pairing *pairing)
{
    struct pair_stats stats;

    pairing_gather_stats(pairing, 0, pairing->other->count, &stats);
    bool knows_group = pairing->basis <= PAIRING_SAME_GROUP;
    bool has_few_conflicts = stats.conflicts * (knows_group ? 4 : 16) <= stats.compared;

    if (stats.pairs && has_few_conflicts && (knows_group || pairing_score(pairing, &stats).steady))
        return (int64_t)stats.pairs;
    unpair(pairing, 0, pairing->other->count);
    return 0;
}

/* Returns a number that partners share, or -1 if the operation has none. */
typedef int64_t label_function(const struct comm_op *operation);

static int64_t label_by_seq(const struct comm_op *operation)
{
    /* A message's number is useless here, since each end counts its messages to all peers
     * together. */
    return op_family(operation->attrs.op) == FAMILY_COLLECTIVE ? operation->attrs.seq : -1;
}

static int64_t label_by_step(const struct comm_op *operation)
{
    return operation->step;
}

static size_t sort_by_label(const struct pairing *pairing, const struct rank_ops *ops,
                            label_function *label, struct labelled_op *sorted)
{
    size_t count = 0;

    for (size_t i = 0; i < ops->count; i++) {
        if (label(&ops->items[i]) >= 0)
            sorted[count++] = (struct labelled_op){label(&ops->items[i]),
                                                   pairing_signature(pairing, &ops->items[i]), i};
    }
    array_sort(sorted, count, sizeof(*sorted), pairing_compare_labelled);
    return count;
}

/* Pairs each class of operations in order, if both ranks have equally many of it. Sets *in_common
 * if any label occurs on both ranks. Returns 1 if both ranks have labels, 0 if not, or -1 when out
 * of memory. */
static int pair_by_label(const struct pairing *pairing, label_function *label, bool *in_common)
{
    struct labelled_op *all = calloc(pairing->first->count + pairing->other->count, sizeof(*all));

    if (!all)
        return -1;
    struct labelled_op *a = all, *a_end = a + sort_by_label(pairing, pairing->first, label, a);
    struct labelled_op *b = a_end, *b_end = b + sort_by_label(pairing, pairing->other, label, b);
    bool both = a < a_end && b < b_end;

    while (a < a_end && b < b_end) {
        int order = pairing_compare_classes(a, b);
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

/* Whether the step numbers of two operations differ by another amount than those of a known
 * pair. */
static bool steps_slip(const struct comm_op *a, const struct comm_op *b,
                       const struct comm_op *a_known, const struct comm_op *b_known)
{
    return MIN(a->step, b->step) >= 0 && MIN(a_known->step, b_known->step) >= 0 &&
           a->step - b->step != a_known->step - b_known->step;
}

static bool steps_differ(const struct comm_op *a, const struct comm_op *b)
{
    return a->step >= 0 && b->step >= 0 && a->step != b->step;
}

static bool is_in_window(const struct rank_ops *ops, int64_t at, uint32_t process)
{
    return at >= 0 && (size_t)at < ops->count && ops->items[at].process == process;
}

/* Starting from the pair (i, j), goes forwards or backwards (`step` is 1 or -1) and pairs free
 * operations while their times agree. Where they do not, it skips the one that comes first, whose
 * partner the other profiler must have dropped. */
static void extend(const struct pairing *pairing, bool *taken, int64_t i, int64_t j, int step)
{
    const struct comm_op *a_known = &pairing->first->items[i], *b_known = &pairing->other->items[j];
    bool in_step = true;

    for (i += step, j += step; is_in_window(pairing->first, i, a_known->process) && !taken[i] &&
                               is_in_window(pairing->other, j, b_known->process) &&
                               pairing->partners[j] == PAIRING_NONE;) {
        const struct comm_op *a = &pairing->first->items[i], *b = &pairing->other->items[j];
        double lead_ns =
            (double)(a->end_ns - a_known->end_ns) - (double)(b->end_ns - b_known->end_ns);
        double length_ns = (double)MIN(a->end_ns - a->start_ns, b->end_ns - b->start_ns);

        in_step = pairing_are_alike(pairing, a, b) && !steps_slip(a, b, a_known, b_known) &&
                  pairing_are_compatible(a, b, a_known, b_known) &&
                  (in_step || (op_holds_all(a->attrs.op) &&
                               fabs(lead_ns) <= pairing_jitter_limit_ns(pairing, length_ns)));
        if (!in_step) {
            *(lead_ns * step < 0 ? &i : &j) += step;
            continue;
        }
        pairing->partners[j] = i;
        taken[i] = true;
        if (op_holds_all(a->attrs.op) || !op_holds_all(a_known->attrs.op)) {
            a_known = a;
            b_known = b;
        }
        i += step;
        j += step;
    }
}

/* Extends every existing pair in both directions. Returns false when out of memory. */
static bool extend_all(const struct pairing *pairing)
{
    bool *taken = calloc(pairing->first->count, sizeof(*taken));
    int64_t *partners = pairing->partners;
    int64_t count = (int64_t)pairing->other->count;

    for (int64_t j = 0; taken && j < count; j++) {
        if (partners[j] == PAIRING_NONE)
            continue;
        /* Windows are paired one by one, so two may have claimed the same partner. */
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

static bool begins_step(const struct rank_ops *window, size_t at)
{
    return !at || window->items[at].step != window->items[at - 1].step;
}

/* Scores the shift that pairs a[i] with b[j]. Returns false if the two windows cannot begin to
 * overlap there. */
static bool try_shift(const struct pairing *pairing, const struct rank_ops *a,
                      const struct rank_ops *b, size_t i, size_t j, bool against_steps,
                      struct shift_score *shift)
{
    size_t overlap = MIN(a->count - i, b->count - j), wanted = MIN(overlap, SCORED_PAIRS);
    size_t needed = MIN(wanted, MIN_PAIRS_BEFORE_MISMATCH);
    /* One pair in this many may conflict. More are allowed where groups mix, since those of other
     * groups conflict and are dropped later. */
    size_t rarity = pairing->result->excludes_other ? 2 : 8;
    const struct comm_op *as = a->items + i, *bs = b->items + j;
    struct pair_stats stats;

    if (overlap < MIN(MIN_OVERLAP, MIN(a->count, b->count)) ||
        (against_steps && !(steps_differ(as, bs) && begins_step(a, i) && begins_step(b, j))))
        return false;
    pairing_clear_stats(&stats);
    for (size_t k = 0; k < wanted && (k < needed || stats.conflicts * rarity <= wanted); k++) {
        if (!pairing_are_alike(pairing, &as[k], &bs[k]) ||
            (against_steps ? steps_slip(&as[k], &bs[k], as, bs) : steps_differ(&as[k], &bs[k])))
            break;
        pairing_add_pair(&stats, &as[k], &bs[k]);
    }
    if (stats.pairs < needed)
        return false;
    *shift = pairing_score(pairing, &stats);
    shift->disputed = stats.conflicts * 8 > stats.compared;
    shift->impossible = stats.conflicts * rarity > stats.compared;
    shift->first_at = (size_t)(as - pairing->first->items);
    shift->other_at = (size_t)(bs - pairing->other->items);
    shift->same_length = !i && !j && a->count == b->count;
    return true;
}

/* The operations from `at` to the end of their profiling window. */
static struct rank_ops window_at(const struct rank_ops *ops, size_t at)
{
    struct rank_ops window = {ops->items + at, 1};

    while (is_in_window(ops, (int64_t)(at + window.count), window.items->process))
        window.count++;
    return window;
}

/* Scores every shift of the other rank's window `b` against each window of the first rank. With
 * `against_steps`, only those that align the starts of two steps with different numbers. Returns
 * false when out of memory. */
static bool list_shifts(const struct pairing *pairing, const struct rank_ops *b, bool against_steps,
                        shift_list *shifts)
{
    struct rank_ops a;

    shifts->count = 0;
    for (size_t i = 0; i < pairing->first->count; i += a.count) {
        a = window_at(pairing->first, i);
        if (!ARRAY_RESERVE(*shifts, a.count + b->count))
            return false;
        for (size_t k = 0; k + 1 < a.count + b->count; k++) {
            /* Start further and further into `a`, and then into `b`. */
            size_t a_at = k < a.count ? k : 0;
            size_t b_at = k < a.count ? 0 : k + 1 - a.count;

            shifts->count +=
                try_shift(pairing, &a, b, a_at, b_at, against_steps, &shifts->items[shifts->count]);
        }
    }
    return true;
}

/* How far a shift is ahead of its best rival. */
enum shift_lead {
    LEAD_NO_RIVAL,
    LEAD_SMALL,
    LEAD_DECISIVE,
};

static enum shift_lead lead_of(const struct shift_score *shift, const shift_list *shifts)
{
    double score = INFINITY, mean_score = INFINITY;

    for (size_t i = 0; i < shifts->count; i++) {
        const struct shift_score *rival = &shifts->items[i];
        /* A rival's having few samples does not make this shift more certain. */
        double penalty = fmin(rival->penalty, shift->penalty);

        if (rival == shift || isinf(rival->penalty))
            continue;
        score = fmin(score, (rival->jitter_ns + NOISE_NS) * penalty);
        mean_score = fmin(mean_score, (rival->mean_ns + NOISE_NS) * penalty);
    }
    if (isinf(score))
        return LEAD_NO_RIVAL;
    if (shift->score * DECISIVE_LEAD <= score || shift->mean_score * DECISIVE_LEAD <= mean_score)
        return LEAD_DECISIVE;
    return LEAD_SMALL;
}

/* Returns the shift with the best mean score if its lead is decisive, or else NULL. */
static const struct shift_score *decisive_by_mean(const shift_list *shifts)
{
    const struct shift_score *best = NULL;

    for (size_t i = 0; i < shifts->count; i++) {
        if (!best || shifts->items[i].mean_score < best->mean_score)
            best = &shifts->items[i];
    }
    if (!best || best->impossible || best->may_be_chance)
        return NULL;
    return lead_of(best, shifts) == LEAD_DECISIVE ? best : NULL;
}

/* Returns the steadiest shift if it has a clear lead. Among several that timing cannot tell apart,
 * it takes the one that the unaligned clocks suggest, or else the one that pairs two windows of
 * equal length, which is a guess. Otherwise NULL. */
static const struct shift_score *steadiest(const shift_list *shifts, bool *is_guess)
{
    const struct shift_score *best = NULL, *agreed = NULL, *same = NULL;
    size_t close = 0, agreeing = 0, same_count = 0;

    for (size_t i = 0; i < shifts->count; i++) {
        const struct shift_score *v = &shifts->items[i];

        if (!v->impossible && (!best || v->score < best->score))
            best = v;
    }
    for (size_t i = 0; best && i < shifts->count; i++) {
        const struct shift_score *v = &shifts->items[i];

        if (v->impossible || v->score > best->score * CLEAR_LEAD)
            continue;
        close++;
        if (v->clocks_agree && !agreeing++)
            agreed = v;
        if (v->same_length && !same_count++)
            same = v;
    }
    *is_guess = false;
    if (best && close == 1 && isfinite(best->score) && !best->may_be_chance)
        return best;
    if (agreeing == 1)
        return agreed;
    *is_guess = same_count == 1 && !same->in_place;
    return same_count == 1 ? same : NULL;
}

/* Chooses a shift, or returns NULL. In a regular job, unrelated steps also end roughly together. So
 * a shift that is not exact needs a decisive lead before it may move a clock. */
static const struct shift_score *choose_shift(const shift_list *shifts, bool *is_guess)
{
    const struct shift_score *best = steadiest(shifts, is_guess);

    if ((!best || *is_guess || !best->exact) && decisive_by_mean(shifts)) {
        best = decisive_by_mean(shifts);
        *is_guess = false;
    }
    if (!best || !best->steady)
        return NULL;
    enum shift_lead lead = lead_of(best, shifts);

    if (best->exact || best->in_place || lead == LEAD_DECISIVE)
        return best;
    *is_guess = true;
    return best->disputed || (lead == LEAD_SMALL && best->holds_all) ? NULL : best;
}

/* Finds a first pair for each window of the other rank, which complete() then extends. It never
 * guesses against step numbers. Returns false when out of memory. */
static bool pair_by_timing(const struct pairing *pairing, bool against_steps)
{
    shift_list shifts = {0};
    struct rank_ops b;
    size_t after = 0;
    bool done = true;

    for (size_t j = 0; done && j < pairing->other->count; j += b.count) {
        bool is_guess = false;

        b = window_at(pairing->other, j);
        done = list_shifts(pairing, &b, against_steps, &shifts);
        const struct shift_score *chosen = done ? choose_shift(&shifts, &is_guess) : NULL;

        if (chosen && chosen->first_at >= after && !(is_guess && against_steps)) {
            pairing->partners[chosen->other_at] = (int64_t)chosen->first_at;
            pairing->result->is_guess |= is_guess;
            after = chosen->first_at + 1;
        }
    }
    free(shifts.items);
    return done;
}

/* Whether a rival shift is so much better than pairing by step numbers that it replaces that. */
static bool overrules(const struct shift_score *rival, const struct shift_score *steps)
{
    if (rival->score * DECISIVE_LEAD < steps->jitter_ns + NOISE_NS ||
        (!steps->exact && rival->mean_score * DECISIVE_LEAD < steps->mean_ns + NOISE_NS))
        return rival->exact || !steps->in_place;
    return rival->exact && rival->clocks_agree && !steps->in_place &&
           rival->score <= steps->score * CLEAR_LEAD;
}

/* Keeps, replaces or drops the pairs that step numbers gave to the window at `at`. `steps` is their
 * score, and `shifts` are the alternatives. */
static void check_window(const struct pairing *pairing, size_t at, size_t count,
                         const struct shift_score *steps, const shift_list *shifts)
{
    bool is_guess = false, groups_mix = pairing->result->excludes_other;
    const struct shift_score *rival = choose_shift(shifts, &is_guess);
    enum shift_lead lead = lead_of(steps, shifts);

    if (rival && !is_guess && overrules(rival, steps)) {
        unpair(pairing, at, count);
        pairing->partners[rival->other_at] = (int64_t)rival->first_at;
        return;
    }
    if (steps->exact || (steps->in_place && !groups_mix) || lead == LEAD_DECISIVE ||
        pairing->basis == PAIRING_SAME_STEPS)
        return;
    if (steps->holds_all && !steps->in_place &&
        (!steps->steady || (groups_mix && lead == LEAD_SMALL)))
        unpair(pairing, at, count);
    else
        pairing->result->is_guess |= lead == LEAD_SMALL || (steps->holds_all && !steps->in_place);
}

/* Checks the pairs from step numbers against the times, since a profiler that started a step later
 * gives the same numbers to other steps. Returns false when out of memory. */
static bool check_steps(const struct pairing *pairing)
{
    shift_list shifts = {0};
    struct pair_stats stats;
    struct rank_ops b;
    bool done = true;

    for (size_t j = 0; done && j < pairing->other->count; j += b.count) {
        b = window_at(pairing->other, j);
        pairing_gather_stats(pairing, j, b.count, &stats);
        struct shift_score steps = pairing_score(pairing, &stats);

        if (!stats.pairs || (steps.exact && steps.in_place))
            continue;
        done = list_shifts(pairing, &b, true, &shifts);
        if (done)
            check_window(pairing, j, b.count, &steps, &shifts);
    }
    free(shifts.items);
    return done;
}

/* Extends the pairs found so far to all operations, and checks them. Returns how many there are, or
 * -1 when out of memory. */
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

static bool has_sizes(const struct rank_ops *ops)
{
    for (size_t i = 0; i < ops->count; i++) {
        if (ops->items[i].attrs.bytes >= 0 && ops->items[i].attrs.op != OP_BARRIER)
            return true;
    }
    return false;
}

/* Whether the sequence numbers count up. In an unknown version of a profiler, the field that is
 * read as one may hold something else. */
static bool seq_is_counter(const struct rank_ops *ops)
{
    int64_t lowest = INT64_MAX, highest = -1, count = 0;

    for (size_t i = 0; i < ops->count; i++) {
        if (ops->items[i].attrs.seq < 0)
            continue;
        lowest = MIN(lowest, ops->items[i].attrs.seq);
        highest = MAX(highest, ops->items[i].attrs.seq);
        count++;
    }
    return count && highest - lowest >= (count - 1) / 2;
}

/* Pairs by sequence or step numbers, and returns what complete() does. If both ranks have such
 * numbers, sets *in_common if they share one, and *are_apart if they share none. */
static int64_t pair_by_numbers(const struct pairing *pairing, label_function *label,
                               bool *in_common, bool *are_apart)
{
    int labelled = pair_by_label(pairing, label, in_common);

    if (labelled < 0 || !pairing_drop_other_groups(pairing, NULL))
        return -1;
    *are_apart |= labelled && !*in_common;
    if (!confirm(pairing))
        return 0;
    return label == label_by_seq || check_steps(pairing) ? complete(pairing) : -1;
}

int64_t pairing_find(const struct rank_ops *first, const struct rank_ops *other,
                     enum pairing_basis basis, struct pairing_result *result)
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
    if (basis == PAIRING_BY_ENDS)
        return pairing_by_ends(&pairing) ? confirm(&pairing) : 0;
    if (seq_is_counter(first) && seq_is_counter(other))
        pairs = pair_by_numbers(&pairing, label_by_seq, &share_seq, &are_apart);
    /* Sequence numbers count from the group's start. If those of one group do not overlap, equal
     * step numbers prove nothing. */
    if (!pairs && !(are_apart && basis == PAIRING_SAME_GROUP))
        pairs = pair_by_numbers(&pairing, label_by_step, &share_step, &are_apart);
    if (pairs || are_apart)
        return pairs;
    pairs = pair_by_timing(&pairing, false) ? complete(&pairing) : -1;
    if (!pairs && share_step)
        pairs = pair_by_timing(&pairing, true) ? complete(&pairing) : -1;
    return pairs;
}
