/* Finds the steps of a job that marks none, as the rounds in which its collectives repeat. */
#include <stdlib.h>

#include "analysis/steps/model.h"
#include "base/hash.h"
#include "base/period.h"
#include "merge/step.h"

/* One rank's part in a collective. */
struct beat {
    uint64_t sign;
    int64_t end_ns;
    int64_t ready_ns; /* the same on all its ranks */
    size_t period;    /* 0, unless this is the summary of a round instead */
};

struct search {
    struct model *model;
    struct sorter *sorter;
    struct paged_array *beats; /* of one rank, by start */
    size_t last_period;        /* of its summaries, or 0 */
    uint64_t signs[2 * PERIOD_MAX];
};

static struct beat beat_at(const struct search *search, size_t index)
{
    return *(const struct beat *)paged_array_get(search->beats, index);
}

static void load_signs(struct search *search, size_t first, size_t count)
{
    for (size_t i = 0; i < MIN(count, ARRAY_LEN(search->signs)); i++)
        search->signs[i] = beat_at(search, first + i).sign;
}

static size_t find_period(struct search *search)
{
    size_t count = search->beats->count, margin = period_margin(count);

    load_signs(search, margin, count - 2 * margin);
    return period_find(search->signs, count);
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

/* Whether the rounds go on where the summaries end, which is with the first beat. */
static bool follows_summaries(struct search *search, size_t period)
{
    size_t last = search->last_period;

    if (!last || last >= search->beats->count || (period && period != last))
        return false;
    load_signs(search, 1, last);
    return 2 * last >= search->beats->count || is_round(search, last + 1, last);
}

static int add_rounds(struct search *search, uint32_t rank, struct error *err)
{
    size_t period = find_period(search);
    int rc = 0;

    if (follows_summaries(search, period))
        period = search->last_period;
    else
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

static int add_own(struct model *model, const struct event *event, struct beat beat,
                   struct error *err)
{
    struct sort_key key = {
        {trace_rank_of(&model->report->trace, event), (uint64_t)event->start_ns, beat.sign}};

    return model->beats ? sorter_add(model->beats, key, &beat, sizeof(beat), err) : 0;
}

int rounds_add_beat(struct model *model, const struct event *event, int64_t sign, struct error *err)
{
    return add_own(model, event, (struct beat){(uint64_t)sign, event->end_ns, event->end_ns, 0},
                   err);
}

int rounds_add_summary(struct model *model, const struct event *event, int64_t period,
                       struct error *err)
{
    struct beat beat = {.end_ns = event->end_ns, .period = (size_t)CLAMP(period, 1, PERIOD_MAX)};

    return add_own(model, event, beat, err);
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
            rc = sorter_add(
                search->sorter, (struct sort_key){{each->rank, (uint64_t)each->start_ns, sign}},
                &(struct beat){sign, each->end_ns, members[joint.count - 1].start_ns, 0},
                sizeof(struct beat), err);
    }
    return rc < 0 ? rc : sorter_rewind(search->sorter, err);
}

static int take_beat(struct search *search, const struct sorted_record *record, struct error *err)
{
    const struct beat *beat = record->data;

    if (!beat->period) {
        PAGED_ARRAY_PUSH(search->beats, struct beat, *beat);
        return 0;
    }
    search->last_period = beat->period;
    return steps_add_range(search->model, (uint32_t)record->key.part[0], STEP_UNNUMBERED,
                           (int64_t)record->key.part[1], beat->end_ns, err);
}

static int search_ranks(struct search *search, struct error *err)
{
    bool uses_own = search->model->has_summaries && search->model->beats;
    struct sorter *sorter = uses_own ? search->model->beats : search->sorter;
    struct sorted_record record;
    int rc = uses_own ? sorter_rewind(sorter, err) : sort_beats(search, err);
    int more = rc < 0 ? rc : sorter_next(sorter, &record, err);

    while (more > 0 && rc == 0) {
        uint64_t rank = record.key.part[0];

        search->beats->count = search->last_period = 0;
        for (; more > 0 && rc == 0 && record.key.part[0] == rank;
             more = sorter_next(sorter, &record, err))
            rc = take_beat(search, &record, err);
        if (more >= 0 && rc == 0)
            rc = add_rounds(search, (uint32_t)rank, err);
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
    search->beats = paged_array_create(&model->pager, PACE_SMALL_PERCENT, sizeof(struct beat), 2);
    int rc = search->sorter && search->beats ? search_ranks(search, err) : error_no_memory(err);

    sorter_destroy(search->sorter);
    paged_array_destroy(search->beats);
    free(search);
    return rc;
}
