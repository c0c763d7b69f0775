/* Infers the steps of a job that marks none. A training loop issues the same sequence of
 * collectives in every step, so each round of the shortest sequence that repeats is taken for a
 * step. Each rank is searched by itself. */
#include <stdlib.h>

#include "analysis/steps/model.h"
#include "base/hash.h"
#include "base/period.h"
#include "merge/step.h"

/* One rank's call of a collective, or the summary of a whole round of them. */
struct round_call {
    uint64_t signature; /* equal for collectives of the same op, group and size */
    int64_t end_ns;
    int64_t ready_ns; /* when the last rank arrived, so the same on all ranks */
    size_t period;    /* the number of calls in a summary; 0 for a single call */
};

struct round_search {
    struct step_model *model;
    struct sorter *sorter;
    struct paged_array *calls; /* the current rank's, in order of start */
    size_t last_period;        /* that of the rank's last summary, or 0 */
    uint64_t signatures[2 * PERIOD_MAX];
};

static struct round_call call_at(const struct round_search *search, size_t index)
{
    return *(const struct round_call *)paged_array_get(search->calls, index);
}

static void load_signatures(struct round_search *search, size_t first, size_t count)
{
    for (size_t i = 0; i < MIN(count, ARRAY_LEN(search->signatures)); i++)
        search->signatures[i] = call_at(search, first + i).signature;
}

static size_t find_period(struct round_search *search)
{
    size_t count = search->calls->count, margin = period_margin(count);

    load_signatures(search, margin, count - 2 * margin);
    return period_find(search->signatures, count);
}

/* Returns the first call of a round in the middle of the trace. A round is taken to begin after the
 * longest pause between collectives. */
static size_t find_typical_round(const struct round_search *search, size_t period)
{
    size_t middle = (search->calls->count - 2 * period) / 2, round = 0;
    int64_t longest_ns = INT64_MIN;

    for (size_t i = middle + 1; i <= middle + period; i++) {
        int64_t pause_ns = call_at(search, i).ready_ns - call_at(search, i - 1).ready_ns;

        if (pause_ns > longest_ns) {
            longest_ns = pause_ns;
            round = i;
        }
    }
    return round;
}

/* Whether the calls from `first` on match the loaded signatures. */
static bool is_round(const struct round_search *search, size_t first, size_t period)
{
    for (size_t i = 0; i < period; i++) {
        if (call_at(search, first + i).signature != search->signatures[i])
            return false;
    }
    return true;
}

/* Whether the rounds continue with the period of the summaries before them. The first call then
 * ends the last summarised round, and the next round's signatures are left loaded. */
static bool follows_summaries(struct round_search *search, size_t period)
{
    size_t last = search->last_period;

    if (!last || last >= search->calls->count || (period && period != last))
        return false;
    load_signatures(search, 1, last);
    return 2 * last >= search->calls->count || is_round(search, last + 1, last);
}

/* Adds a range for each of the rank's rounds. It runs from the end of the call before the round to
 * the end of the round's last call. */
static int add_rounds(struct round_search *search, uint32_t rank, struct error *err)
{
    size_t period = find_period(search);
    int rc = 0;

    if (follows_summaries(search, period))
        period = search->last_period;
    else
        load_signatures(search, find_typical_round(search, period), period);
    for (size_t i = 1; period && i + period <= search->calls->count && rc == 0;) {
        if (!is_round(search, i, period)) {
            i++;
            continue;
        }
        rc = model_add_range(search->model, rank, STEP_UNNUMBERED, call_at(search, i - 1).end_ns,
                             call_at(search, i + period - 1).end_ns, err);
        i += period;
    }
    return rc;
}

int infer_steps_add_call(struct step_model *model, const struct event *event, int64_t signature,
                         size_t period, struct error *err)
{
    struct round_call call = {(uint64_t)signature, event->end_ns, event->end_ns,
                              MIN(period, PERIOD_MAX)};
    uint32_t rank = trace_rank_of(&model->report->trace, event);
    struct sort_key key = {{rank, (uint64_t)event->start_ns, call.signature}};

    return model->own_calls ? sorter_add(model->own_calls, key, &call, sizeof(call), err) : 0;
}

/* Sorts the calls of all matched collectives by rank and start. */
static int sort_calls(const struct round_search *search, struct error *err)
{
    struct graph_transfer transfer;
    int rc = 0;

    for (size_t at = 0; rc == 0 && model_has_transfer(search->model, at, &transfer); at++) {
        if (!is_collective(&transfer))
            continue;
        const struct rank_op *members = model_members(search->model, &transfer);
        uint64_t signature =
            hash_pair(hash_pair(transfer.op, transfer.group), (uint64_t)transfer.bytes);

        for (size_t i = 0; i < transfer.count && rc == 0; i++) {
            struct sort_key key = {{members[i].rank, (uint64_t)members[i].start_ns, signature}};
            struct round_call call = {signature, members[i].end_ns,
                                      members[transfer.count - 1].start_ns, 0};

            rc = sorter_add(search->sorter, key, &call, sizeof(call), err);
        }
    }
    return rc < 0 ? rc : sorter_rewind(search->sorter, err);
}

/* Collects a call. A summary is a step already, so it is added as a range at once. */
static int take_call(struct round_search *search, const struct sorted_record *record,
                     struct error *err)
{
    const struct round_call *call = record->data;

    if (!call->period) {
        PAGED_ARRAY_PUSH(search->calls, struct round_call, *call);
        return 0;
    }
    search->last_period = call->period;
    return model_add_range(search->model, (uint32_t)record->key.part[0], STEP_UNNUMBERED,
                           (int64_t)record->key.part[1], call->end_ns, err);
}

static int search_ranks(struct round_search *search, struct error *err)
{
    bool uses_own = search->model->has_summaries && search->model->own_calls;
    struct sorter *sorter = uses_own ? search->model->own_calls : search->sorter;
    struct sorted_record record;
    int rc = uses_own ? sorter_rewind(sorter, err) : sort_calls(search, err);
    int more = rc < 0 ? rc : sorter_next(sorter, &record, err);

    while (more > 0 && rc == 0) {
        uint64_t rank = record.key.part[0];

        search->calls->count = search->last_period = 0;
        for (; more > 0 && rc == 0 && record.key.part[0] == rank;
             more = sorter_next(sorter, &record, err))
            rc = take_call(search, &record, err);
        if (more >= 0 && rc == 0)
            rc = add_rounds(search, (uint32_t)rank, err);
    }
    return MIN(rc, more);
}

int infer_steps(struct step_model *model, struct error *err)
{
    struct round_search *search = calloc(1, sizeof(*search));

    if (!search)
        return error_no_memory(err);
    search->model = model;
    search->sorter = sorter_create(model->pager.budget, MODEL_SORT_PERCENT);
    search->calls =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct round_call), 2);
    int rc = search->sorter && search->calls ? search_ranks(search, err) : error_no_memory(err);

    sorter_destroy(search->sorter);
    paged_array_destroy(search->calls);
    free(search);
    return rc;
}
