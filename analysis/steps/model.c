#include "analysis/steps/model.h"

#include <stdlib.h>

/* The critical path visits the operations and joints of several channels in turn. */
#define CHANNELS_IN_TURN 64

bool model_init(struct model *model, struct report *report, const struct sort_budget *budget)
{
    const int percent = PACE_SMALL_PERCENT;
    struct pager *pager = &model->pager;
    size_t ranks = report->trace.ranks.count, places = MAX_PEERS;
    bool has_losses = false;

    for (size_t i = 0; i < ranks; i++) {
        places += report->trace.ranks.items[i].host >= 0;
        has_losses |= report->trace.ranks.items[i].lost > 0;
    }
    *model = (struct model){
        .report = report,
        .pager = {.budget = budget},
        .ranks = calloc(ranks + 1, sizeof(*model->ranks)),
        .rank_count = ranks,
        .first_collective_ns = EVENT_MAX_NS,
        .last_collective_ns = -1,
        .ranges = sorter_create(budget, percent),
        .beats = has_losses ? sorter_create(budget, percent) : NULL,
    };
    model->operations =
        paged_array_create(pager, percent, sizeof(struct operation), CHANNELS_IN_TURN);
    model->joints = paged_array_create(pager, percent, sizeof(struct joint), CHANNELS_IN_TURN);
    model->rank_steps = paged_array_create(pager, percent, sizeof(struct rank_step), places);
    model->points = paged_array_create(pager, PACE_SORT_PERCENT, sizeof(struct point), places);
    model->works = paged_array_create(pager, percent, sizeof(int64_t), places);
    model->steps = paged_array_create(pager, percent, sizeof(struct job_step), 1);
    model->path = paged_array_create(pager, percent, sizeof(struct stretch), 1);
    for (size_t i = 0; model->ranks && i < ranks; i++)
        model->ranks[i] = (struct rank_model){.first_ns = EVENT_MAX_NS, .device = -1};
    return model->ranks && model->ranges && (model->beats || !has_losses) && model->operations &&
           model->joints && model->rank_steps && model->points && model->works && model->steps &&
           model->path;
}

void model_free(struct model *model)
{
    struct paged_array *arrays[] = {model->operations, model->joints, model->rank_steps,
                                    model->points,     model->works,  model->steps,
                                    model->path};

    for (size_t i = 0; i < ARRAY_LEN(arrays); i++)
        paged_array_destroy(arrays[i]);
    sorter_destroy(model->ranges);
    sorter_destroy(model->beats);
    map_free(&model->kind_by_key);
    free(model->ranks);
    free(model->members.items);
    free(model->by_stage.items);
}

const struct operation *model_members(const struct model *model, const struct joint *joint)
{
    for (size_t i = 0; i < joint->count; i++)
        model->members.items[i] = model_operation(model, joint->first + i);
    return model->members.items;
}
