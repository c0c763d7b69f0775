/* Tells apart the groups whose operations one thread's record mixes. */
#include <math.h>
#include <stdlib.h>

#include "base/median.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing_parts.h"

/* Where groups mix, a pair is held against this many on either side. It strays if it is this many
 * times further off than the best quarter are, which for normal errors is five sigma. */
#define NEIGHBOURS 4
#define STRAY_FACTOR 16

/* One of the first's operations, where groups mix. */
struct sighting {
    int64_t partner;
    double ends_ns, off_ns, drift_ns; /* if it is timed */
    bool is_timed, is_missed;
};

/* How far the ends of the nth timed pair are from those around it. */
static void measure_stray(const struct pairing *pairing, struct sighting *sightings,
                          const size_t *timed, size_t count, size_t nth)
{
    const struct operation *firsts = pairing->first->items, *others = pairing->other->items;
    struct sighting *own = &sightings[timed[nth]];
    double ends[2 * NEIGHBOURS + 1], distances[2 * NEIGHBOURS + 1];
    size_t near = 0;

    for (size_t k = nth - MIN(nth, NEIGHBOURS); k < MIN(count, nth + NEIGHBOURS + 1); k++) {
        if (firsts[timed[k]].worker != firsts[timed[nth]].worker ||
            others[sightings[timed[k]].partner].worker != others[own->partner].worker)
            continue;
        ends[near] = sightings[timed[k]].ends_ns;
        distances[near++] = fabs((double)(firsts[timed[k]].end_ns - firsts[timed[nth]].end_ns));
    }
    own->off_ns = fabs(own->ends_ns - median_of_reals(ends, near));
    own->drift_ns = median_of_reals(distances, near) * OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6;
}

/* Returns how far off the ends of true partners may be, or a negative number when out of memory. */
static double take_sightings(const struct pairing *pairing, struct sighting *sightings)
{
    const struct line *first = pairing->first, *other = pairing->other;
    size_t *timed = calloc(first->count, sizeof(*timed)), count = 0, last = SIZE_MAX;
    double *offs = calloc(first->count, sizeof(*offs)), limit_ns = -1;

    for (size_t i = 0; i < first->count; i++)
        sightings[i].partner = PAIRING_NONE;
    for (size_t j = 0; j < other->count; j++) {
        if (pairing->partners[j] != PAIRING_NONE)
            sightings[pairing->partners[j]].partner = (int64_t)j;
    }
    for (size_t i = 0; timed && offs && i < first->count; i++) {
        if (sightings[i].partner == PAIRING_NONE)
            continue;
        const struct operation *a = &first->items[i], *b = &other->items[sightings[i].partner];

        if (last != SIZE_MAX && other->items[sightings[last].partner].worker == b->worker) {
            while (++last < i)
                sightings[last].is_missed = true;
        }
        last = i;
        sightings[i].ends_ns = (double)(a->end_ns - b->end_ns);
        sightings[i].is_timed =
            op_holds_all(a->facts.op) && !a->facts.end_is_unseen && !b->facts.end_is_unseen;
        if (sightings[i].is_timed)
            timed[count++] = i;
    }
    if (timed && offs) {
        size_t off_count = 0;

        for (size_t k = 0; k < count; k++) {
            measure_stray(pairing, sightings, timed, count, k);
            /* The pair that is the median says nothing. */
            if (sightings[timed[k]].off_ns > 0)
                offs[off_count++] = sightings[timed[k]].off_ns;
        }
        array_sort(offs, off_count, sizeof(*offs), pairing_compare_doubles);
        limit_ns =
            fmax(STAMP_ERROR_NS, off_count * 4 > count ? STRAY_FACTOR * offs[off_count / 4] : 0);
    }
    free(timed);
    free(offs);
    return limit_ns;
}

/* Operations have one role in the program if they are alike and have as many like them directly
 * before them in their step. */
static void sort_by_role(const struct pairing *pairing, struct labelled *roles)
{
    const struct operation *items = pairing->first->items;

    for (size_t i = 0; i < pairing->first->count; i++) {
        roles[i] = (struct labelled){0, pairing_signature(pairing, &items[i]), i};
        if (i && roles[i - 1].signature == roles[i].signature && items[i - 1].step == items[i].step)
            roles[i].label = roles[i - 1].label + 1;
    }
    array_sort(roles, pairing->first->count, sizeof(*roles), pairing_compare_labelled);
}

static bool is_shared(const struct labelled *role, size_t size, const struct sighting *sightings,
                      double limit_ns)
{
    size_t seen = 0, strays = 0;

    for (size_t k = 0; k < size; k++) {
        const struct sighting *s = &sightings[role[k].index];

        seen += s->is_missed || s->partner != PAIRING_NONE;
        strays += s->is_missed || (s->is_timed && s->off_ns > limit_ns + s->drift_ns);
    }
    /* One of several may be a dropped record, or a thread that woke late. */
    return strays * 3 <= seen || (strays == 1 && seen > 1);
}

bool pairing_drop_other_groups(const struct pairing *pairing, bool *excluded)
{
    if (!pairing->result->excludes_other)
        return true;
    size_t count = pairing->first->count, size;
    struct sighting *sightings = calloc(count, sizeof(*sightings));
    struct labelled *roles = calloc(count, sizeof(*roles));
    double limit_ns = sightings && roles ? take_sightings(pairing, sightings) : -1;
    bool done = sightings && roles && limit_ns >= 0;

    if (done)
        sort_by_role(pairing, roles);
    for (size_t at = 0; done && at < count; at += size) {
        size = pairing_class_size(roles + at, roles + count);
        if (is_shared(roles + at, size, sightings, limit_ns))
            continue;
        for (const struct labelled *role = roles + at; role < roles + at + size; role++) {
            if (sightings[role->index].partner != PAIRING_NONE)
                pairing->partners[sightings[role->index].partner] = PAIRING_NONE;
            if (excluded)
                excluded[role->index] = true;
        }
    }
    free(sightings);
    free(roles);
    return done;
}
