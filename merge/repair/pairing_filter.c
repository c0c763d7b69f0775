/* Drops pairs that belong to different groups. Gloo and similar libraries record the collectives of
 * all groups on one thread, without naming the group.
 *
 * Operations are classed by their role in the program: kind, size and position in the step. If the
 * other rank often lacks an operation of some role, or ends it at another time, it is not in that
 * role's group. */
#include <math.h>
#include <stdlib.h>

#include "base/median.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing_parts.h"

/* A pair is compared with this many neighbours on each side. It is an outlier if it is STRAY_FACTOR
 * times further from them than the lower quartile of pairs is, which for normal errors is five
 * sigma. */
#define NEIGHBOURS 4
#define STRAY_FACTOR 16

/* What is known about one operation of the first rank. */
struct pair_timing {
    int64_t partner; /* in the other's list, or PAIRING_NONE */
    double ends_ns;  /* the difference between their ends */
    double off_ns;   /* how far that is from its neighbours' median */
    double drift_ns; /* how much of off_ns clock drift could explain */
    bool is_timed;   /* the partners must end together, so the above are meaningful */
    bool is_missed;  /* it is unpaired, but lies between two pairs of one window */
};

static int compare_doubles(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

/* Sets off_ns and drift_ns of the nth timed pair, from its neighbours in the same windows. */
static void measure_stray(const struct pairing *pairing, struct pair_timing *timings,
                          const size_t *timed, size_t count, size_t nth)
{
    const struct comm_op *firsts = pairing->first->items, *others = pairing->other->items;
    struct pair_timing *own = &timings[timed[nth]];
    double ends[2 * NEIGHBOURS + 1], distances[2 * NEIGHBOURS + 1];
    size_t near = 0;

    for (size_t k = nth - MIN(nth, NEIGHBOURS); k < MIN(count, nth + NEIGHBOURS + 1); k++) {
        if (firsts[timed[k]].process != firsts[timed[nth]].process ||
            others[timings[timed[k]].partner].process != others[own->partner].process)
            continue;
        ends[near] = timings[timed[k]].ends_ns;
        distances[near++] = fabs((double)(firsts[timed[k]].end_ns - firsts[timed[nth]].end_ns));
    }
    own->off_ns = fabs(own->ends_ns - median_of_reals(ends, near));
    own->drift_ns = median_of_reals(distances, near) * OFFSET_BOUNDS_MAX_DRIFT;
}

/* Fills in the timings. Returns the largest off_ns to expect of true partners, or a negative number
 * when out of memory. */
static double measure_timings(const struct pairing *pairing, struct pair_timing *timings)
{
    const struct rank_ops *first = pairing->first, *other = pairing->other;
    size_t *timed = calloc(first->count, sizeof(*timed)), count = 0, last = SIZE_MAX;
    double *offs = calloc(first->count, sizeof(*offs)), limit_ns = -1;

    for (size_t i = 0; i < first->count; i++)
        timings[i].partner = PAIRING_NONE;
    for (size_t j = 0; j < other->count; j++) {
        if (pairing->partners[j] != PAIRING_NONE)
            timings[pairing->partners[j]].partner = (int64_t)j;
    }
    for (size_t i = 0; timed && offs && i < first->count; i++) {
        if (timings[i].partner == PAIRING_NONE)
            continue;
        const struct comm_op *a = &first->items[i], *b = &other->items[timings[i].partner];

        if (last != SIZE_MAX && other->items[timings[last].partner].process == b->process) {
            while (++last < i)
                timings[last].is_missed = true;
        }
        last = i;
        timings[i].ends_ns = (double)(a->end_ns - b->end_ns);
        timings[i].is_timed =
            op_holds_all(a->attrs.op) && !a->attrs.end_is_unseen && !b->attrs.end_is_unseen;
        if (timings[i].is_timed)
            timed[count++] = i;
    }
    if (timed && offs) {
        size_t off_count = 0;

        for (size_t k = 0; k < count; k++) {
            measure_stray(pairing, timings, timed, count, k);
            /* A pair that is itself the median says nothing about the scatter. */
            if (timings[timed[k]].off_ns > 0)
                offs[off_count++] = timings[timed[k]].off_ns;
        }
        array_sort(offs, off_count, sizeof(*offs), compare_doubles);
        limit_ns =
            fmax(STAMP_ERROR_NS, off_count * 4 > count ? STRAY_FACTOR * offs[off_count / 4] : 0);
    }
    free(timed);
    free(offs);
    return limit_ns;
}

/* Sorts the first rank's operations by role. Two have the same role if they are alike, and directly
 * follow the same number of alike operations in their steps. */
static void sort_by_role(const struct pairing *pairing, struct labelled_op *roles)
{
    const struct comm_op *items = pairing->first->items;

    for (size_t i = 0; i < pairing->first->count; i++) {
        roles[i] = (struct labelled_op){0, pairing_signature(pairing, &items[i]), i};
        if (i && roles[i - 1].signature == roles[i].signature && items[i - 1].step == items[i].step)
            roles[i].label = roles[i - 1].label + 1;
    }
    array_sort(roles, pairing->first->count, sizeof(*roles), pairing_compare_labelled);
}

/* Whether the other rank takes part in a role: at most a third of its operations are missed or
 * outliers. */
static bool is_shared(const struct labelled_op *role, size_t size,
                      const struct pair_timing *timings, double limit_ns)
{
    size_t seen = 0, strays = 0;

    for (size_t k = 0; k < size; k++) {
        const struct pair_timing *s = &timings[role[k].index];

        seen += s->is_missed || s->partner != PAIRING_NONE;
        strays += s->is_missed || (s->is_timed && s->off_ns > limit_ns + s->drift_ns);
    }
    /* A single exception may be a dropped record, or a thread that woke late. */
    return strays * 3 <= seen || (strays == 1 && seen > 1);
}

bool pairing_drop_other_groups(const struct pairing *pairing, bool *excluded)
{
    if (!pairing->result->excludes_other)
        return true;
    size_t count = pairing->first->count, size;
    struct pair_timing *timings = calloc(count, sizeof(*timings));
    struct labelled_op *roles = calloc(count, sizeof(*roles));
    double limit_ns = timings && roles ? measure_timings(pairing, timings) : -1;
    bool done = timings && roles && limit_ns >= 0;

    if (done)
        sort_by_role(pairing, roles);
    for (size_t at = 0; done && at < count; at += size) {
        size = pairing_class_size(roles + at, roles + count);
        if (is_shared(roles + at, size, timings, limit_ns))
            continue;
        for (const struct labelled_op *role = roles + at; role < roles + at + size; role++) {
            if (timings[role->index].partner != PAIRING_NONE)
                pairing->partners[timings[role->index].partner] = PAIRING_NONE;
            if (excluded)
                excluded[role->index] = true;
        }
    }
    free(timings);
    free(roles);
    return done;
}
