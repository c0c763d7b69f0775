#include "analysis/steps/model.h"

#include <stdlib.h>

#include "analysis/steps/idle_places.h"

/* The critical path alternates between the transfers of several channels, so this many places in
 * the graph's arrays should stay in memory. */
#define CHANNELS_IN_TURN 64

bool model_init(struct step_model *model, struct report *report, const struct sort_budget *budget)
{
    const int percent = MODEL_SMALL_PERCENT;
    struct pager *pager = &model->pager;
    size_t ranks = report->trace.ranks.count, cursors = MAX_PEERS;
    bool has_losses = false;

    for (size_t i = 0; i < ranks; i++) {
        cursors += report->trace.ranks.items[i].host >= 0;
        has_losses |= report->trace.ranks.items[i].lost > 0;
    }
    *model = (struct step_model){
        .report = report,
        .pager = {.budget = budget},
        .ranks = calloc(ranks + 1, sizeof(*model->ranks)),
        .rank_count = ranks,
        .first_collective_ns = EVENT_MAX_NS,
        .last_collective_ns = -1,
        .spans = sorter_create(budget, MODEL_SPANS_PERCENT),
        .samples = sorter_create(budget, percent),
        .ranges = sorter_create(budget, percent),
        .other_times = sorter_create(budget, percent),
        .own_calls = has_losses ? sorter_create(budget, percent) : NULL,
    };
    model->operations =
        paged_array_create(pager, percent, sizeof(struct rank_op), CHANNELS_IN_TURN);
    model->transfers =
        paged_array_create(pager, percent, sizeof(struct graph_transfer), CHANNELS_IN_TURN);
    model->rank_steps =
        paged_array_create(pager, MODEL_STEPS_PERCENT, sizeof(struct rank_step), cursors);
    model->step_times =
        paged_array_create(pager, MODEL_SORT_PERCENT, sizeof(struct step_times), cursors);
    model->points =
        paged_array_create(pager, MODEL_SORT_PERCENT, sizeof(struct rank_point), cursors);
    model->works = paged_array_create(pager, percent, sizeof(int64_t), cursors);
    model->steps = paged_array_create(pager, percent, sizeof(struct job_step), 1);
    model->path = paged_array_create(pager, percent, sizeof(struct path_segment), 1);
    for (size_t i = 0; model->ranks && i < ranks; i++)
        model->ranks[i] = (struct rank_model){
            .first_ns = EVENT_MAX_NS, .shown_from_ns = EVENT_MAX_NS, .device = -1};
    model->idle_places = idle_places_create(model);
    return model->ranks && model->idle_places && model->spans && model->samples && model->ranges &&
           model->other_times && (model->own_calls || !has_losses) && model->operations &&
           model->transfers && model->rank_steps && model->step_times && model->points &&
           model->works && model->steps && model->path;
}

void model_free(struct step_model *model)
{
    struct paged_array *arrays[] = {model->operations, model->transfers, model->rank_steps,
                                    model->points,     model->works,     model->steps,
                                    model->path,       model->strips,    model->step_times};

    for (size_t i = 0; i < ARRAY_LEN(arrays); i++)
        paged_array_destroy(arrays[i]);
    sorter_destroy(model->spans);
    sorter_destroy(model->samples);
    sorter_destroy(model->ranges);
    sorter_destroy(model->other_times);
    sorter_destroy(model->own_calls);
    map_free(&model->kind_by_key);
    idle_places_destroy(model->idle_places);
    id_cache_free(&model->host_works);
    free(model->ranks);
    free(model->members.items);
    for (int i = 0; model->stages && i < model->stage_count; i++)
        free(model->stages[i].ranks.items);
    free(model->stages);
}

static int add_range(struct step_model *model, uint32_t rank, const struct step_range *range,
                     int64_t start_ns, int64_t end_ns, struct error *err)
{
    /* The inverted end sorts an outer range before those that start with it. */
    struct sort_key key = {{rank, (uint64_t)start_ns, ~(uint64_t)end_ns}};

    model->ranks[rank].has_numbered_steps |= range->number >= 0 && !range->is_forward_only;
    model->ranks[rank].has_training_steps |= !range->is_forward_only;
    return sorter_add(model->ranges, key, range, sizeof(*range), err);
}

int model_add_range(struct step_model *model, uint32_t rank, int64_t number, int64_t start_ns,
                    int64_t end_ns, struct error *err)
{
    struct step_range range = {number, {UNKNOWN, UNKNOWN, UNKNOWN}, false};

    return add_range(model, rank, &range, start_ns, end_ns, err);
}

int model_add_step(struct step_model *model, int64_t number, const struct event *event,
                   struct error *err)
{
    const struct fields *fields = &event->fields;
    struct step_range range = {number,
                               {fields_get(fields, FIELD_MICROBATCHES, UNKNOWN),
                                fields_get(fields, FIELD_SAMPLES, UNKNOWN),
                                fields_get(fields, FIELD_TOKENS, UNKNOWN)},
                               fields_has(fields, FIELD_FORWARD_ONLY)};
    uint32_t number_of_rank = trace_rank_of(&model->report->trace, event);
    struct rank_model *rank = &model->ranks[number_of_rank];

    if (!fields_has(fields, FIELD_UNFINISHED)) {
        rank->stepped_ns = MAX(rank->stepped_ns, event->end_ns);
        rank->longest_step_ns = MAX(rank->longest_step_ns, event->end_ns - event->start_ns);
    }
    return add_range(model, number_of_rank, &range, event->start_ns, event->end_ns, err);
}

bool model_is_detailed(const struct step_model *model, const struct graph_transfer *transfer)
{
    if (!model->first_detailed && !model->left_out)
        return true;
    struct rank_op first = model_op(model, transfer->first);
    size_t begun = model->left_out ? steps_begun_by(model, first.rank, first.start_ns) : 0;

    if (begun &&
        model_step(model, model_rank_step(model, &model->ranks[first.rank], begun - 1).step)
            .sampled)
        return false;
    return !model->first_detailed || first.start_ns >= model->detailed_ns;
}

const struct rank_op *model_members(const struct step_model *model,
                                    const struct graph_transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++)
        model->members.items[i] = model_op(model, transfer->first + i);
    return model->members.items;
}
