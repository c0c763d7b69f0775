/* Finds the steps of a job that marks none, as the rounds in which its collectives repeat. */
#include <stdlib.h>

#include "analysis/pace/model.h"
#include "base/hash.h"
#include "merge/step.h"

#define MIN_REPEATS 3
#define MAX_PERIOD 8192
#define PERIOD_SAMPLES 4096

/* One rank's part in a collective. */
struct beat {
    uint64_t sign;
    int64_t end_ns;
    int64_t ready_ns; /* the same on all its ranks */
};

struct search {
    struct model *model;
    struct sorter *sorter;
    struct paged *beats; /* of one rank, by start */
    uint64_t signs[2 * MAX_PERIOD];
};

static struct beat beat_at(const struct search *search, size_t index)
{
    return *(const struct beat *)paged_get(search->beats, index);
}

static void load_signs(struct search *search, size_t first, size_t count)
{
    for (size_t i = 0; i < MIN(count, ARRAY_LEN(search->signs)); i++)
        search->signs[i] = beat_at(search, first + i).sign;
}

/* The shortest of the periods that fit best, or 0. The ends are left out, since a job sets up and
 * winds down there. */
static size_t find_period(struct search *search)
{
    size_t count = search->beats->count, inner = count - 2 * (count / 6), best = 0;
    double least = 0.25;

    load_signs(search, count / 6, inner);
    for (size_t period = 1; period <= MIN(count / MIN_REPEATS, MAX_PERIOD) && least > 0; period++) {
        size_t tried = MIN(inner - period, MAX(PERIOD_SAMPLES, period)), missed = 0;

        for (size_t i = 0; i < tried && (double)missed < least * (double)tried; i++)
            missed += search->signs[i] != search->signs[i + period];
        if ((double)missed < least * (double)tried) {
            least = (double)missed / (double)tried;
            best = period;
        }
    }
    return best;
}

/* A step ends with the collective that the longest pause follows. */
static size_t find_typical_round(const struct search *search, size_t period)
{
    size_t middle = (search->beats->count - 2 * period) / 2, round = 0;
    int64_t longest_ns = INT64_MIN;

    for (size_t i = middle + 1; i <= middle + period; i++) {
        int64_t pause_ns = beat_at(search, i).ready_ns - beat_at(search, i - 1).ready_ns;

        if (pause_ns > longest_ns) {
            longest_ns = pause_ns;
            round = i;
        }
    }
    return round;
}

static bool is_round(const struct search *search, size_t first, size_t period)
{
    for (size_t i = 0; i < period; i++) {
        if (beat_at(search, first + i).sign != search->signs[i])
            return false;
    }
    return true;
}

static int add_rounds(struct search *search, uint32_t rank, struct error *err)
{
    size_t period = find_period(search);
    int rc = 0;

    load_signs(search, find_typical_round(search, period), period);
    for (size_t i = 1; period && i + period <= search->beats->count && rc == 0;) {
        bool fits = is_round(search, i, period);

        if (fits)
            rc =
                steps_add_range(search->model, rank, STEP_UNNUMBERED, beat_at(search, i - 1).end_ns,
                                beat_at(search, i + period - 1).end_ns, err);
        i += fits ? period : 1;
    }
    return rc;
}

static int sort_beats(const struct search *search, struct error *err)
{
    struct joint joint;
    int rc = 0;

    for (size_t at = 0; rc == 0 && model_has_joint(search->model, at, &joint); at++) {
        if (!joint_is_collective(&joint))
            continue;
        const struct operation *members = model_members(search->model, &joint);
        uint64_t sign = hash_pair(hash_pair(joint.op, joint.group), (uint64_t)joint.bytes);

        for (const struct operation *each = members; each < members + joint.count && rc == 0;
             each++)
            rc = sorter_add(search->sorter,
                            (struct sort_key){{each->rank, (uint64_t)each->start_ns, sign}},
                            &(struct beat){sign, each->end_ns, members[joint.count - 1].start_ns},
                            sizeof(struct beat), err);
    }
    return rc < 0 ? rc : sorter_rewind(search->sorter, err);
}

static int search_ranks(struct search *search, struct error *err)
{
    struct sorted_record record;
    int rc = sort_beats(search, err),
        more = rc < 0 ? rc : sorter_next(search->sorter, &record, err);

    while (more > 0 && rc == 0) {
        uint64_t rank = record.key.part[0];

        search->beats->count = 0;
        for (; more > 0 && record.key.part[0] == rank;
             more = sorter_next(search->sorter, &record, err))
            PAGED_PUSH(search->beats, struct beat, *(const struct beat *)record.data);
        rc = more < 0 ? more : add_rounds(search, (uint32_t)rank, err);
    }
    return MIN(rc, more);
}

int rounds_find(struct model *model, struct error *err)
{
    struct search *search = calloc(1, sizeof(*search));

    if (!search)
        return error_no_memory(err);
    search->model = model;
    search->sorter = sorter_create(model->pager.budget, PACE_SORT_PERCENT);
    search->beats = paged_create(&model->pager, PACE_SMALL_PERCENT, sizeof(struct beat), 2);
    int rc = search->sorter && search->beats ? search_ranks(search, err) : error_no_memory(err);

    sorter_destroy(search->sorter);
    paged_destroy(search->beats);
    free(search);
    return rc;
}
