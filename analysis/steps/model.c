#include "analysis/steps/model.h"

#include <stdlib.h>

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
        .own_calls = has_losses ? sorter_create(budget, percent) : NULL,
    };
    model->operations =
        paged_array_create(pager, percent, sizeof(struct rank_op), CHANNELS_IN_TURN);
    model->transfers =
        paged_array_create(pager, percent, sizeof(struct graph_transfer), CHANNELS_IN_TURN);
    model->rank_steps = paged_array_create(pager, percent, sizeof(struct rank_step), cursors);
    model->points =
        paged_array_create(pager, MODEL_SORT_PERCENT, sizeof(struct rank_point), cursors);
    model->works = paged_array_create(pager, percent, sizeof(int64_t), cursors);
    model->steps = paged_array_create(pager, percent, sizeof(struct job_step), 1);
    model->path = paged_array_create(pager, percent, sizeof(struct path_segment), 1);
    for (size_t i = 0; model->ranks && i < ranks; i++)
        model->ranks[i] = (struct rank_model){.first_ns = EVENT_MAX_NS, .device = -1};
    return model->ranks && model->spans && model->samples && model->ranges &&
           (model->own_calls || !has_losses) && model->operations && model->transfers &&
           model->rank_steps && model->points && model->works && model->steps && model->path;
}

void model_free(struct step_model *model)
{
    struct paged_array *arrays[] = {model->operations, model->transfers, model->rank_steps,
                                    model->points,     model->works,     model->steps,
                                    model->path};

    for (size_t i = 0; i < ARRAY_LEN(arrays); i++)
        paged_array_destroy(arrays[i]);
    sorter_destroy(model->spans);
    sorter_destroy(model->samples);
    sorter_destroy(model->ranges);
    sorter_destroy(model->own_calls);
    map_free(&model->kind_by_key);
    free(model->ranks);
    free(model->members.items);
    for (int i = 0; model->stages && i < model->stage_count; i++)
        free(model->stages[i].ranks.items);
    free(model->stages);
}

int model_add_range(struct step_model *model, uint32_t rank, int64_t number, int64_t start_ns,
                    int64_t end_ns, struct error *err)
{
    /* The inverted end sorts an outer range before those that start with it. */
    struct sort_key key = {{rank, (uint64_t)start_ns, ~(uint64_t)end_ns}};

    model->ranks[rank].has_numbered_steps |= number >= 0;
    return sorter_add(model->ranges, key, &number, sizeof(number), err);
}

const struct rank_op *model_members(const struct step_model *model,
                                    const struct graph_transfer *transfer)
{
    for (size_t i = 0; i < transfer->count; i++)
        model->members.items[i] = model_op(model, transfer->first + i);
    return model->members.items;
}
