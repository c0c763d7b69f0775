/* The critical path: from the job's end backward, along each rank until another held it up. */
#include <stdlib.h>

#include "analysis/pace/model.h"

const struct operation *path_cause_of(const struct model *model, const struct operation *operation)
{
    if (!operation->needs || operation->hidden || operation->noticed_late ||
        operation->ready_ns == operation->start_ns)
        return NULL;
    const struct operation *cause =
        &model->operations
             .items[model->joints.items[operation->joint].first + operation->needs - 1];

    return cause->rank == operation->rank ? NULL : cause;
}

static bool add_stretch(struct model *model, struct stretch stretch)
{
    struct rank_model *rank = &model->ranks[stretch.rank];
    bool ok = true;

    for (struct rank_step *step = steps_at(rank, stretch.end_ns);
         step && step->end_ns > stretch.start_ns && ok;
         step = step == rank->steps.items ? NULL : step - 1) {
        struct stretch part = stretch;

        part.start_ns = MAX(part.start_ns, step->start_ns);
        part.end_ns = MIN(part.end_ns, step->end_ns);
        if (part.end_ns <= part.start_ns)
            continue;
        step->parts[PART_CRITICAL] += part.end_ns - part.start_ns;
        if (step->step == model->typical_step)
            ok = ARRAY_PUSH(model->path, part);
    }
    return ok;
}

/* `ahead` is, for each rank, how many of its points the walk has yet to pass. */
static bool walk(struct model *model, uint32_t rank, size_t *ahead)
{
    int64_t now_ns = model->ranks[rank].points.items[ahead[rank] - 1].time_ns;
    bool ok = true;

    while (ahead[rank] && ok) {
        const struct point *point = &model->ranks[rank].points.items[--ahead[rank]];

        if (point->kind != POINT_END)
            continue;
        const struct operation *operation = &model->operations.items[point->index];
        const struct operation *cause = path_cause_of(model, operation);

        if (operation->hidden || operation->noticed_late)
            continue;
        if (!cause || cause->begin >= ahead[cause->rank])
            cause = operation;
        ok = add_stretch(model, (struct stretch){rank, point->time_ns, now_ns, NULL}) &&
             add_stretch(model, (struct stretch){rank, operation->ready_ns, point->time_ns,
                                                 &model->joints.items[operation->joint]});
        rank = cause->rank;
        ahead[rank] = cause->begin;
        now_ns = cause->start_ns;
    }
    return ok && add_stretch(model, (struct stretch){rank, 0, now_ns, NULL});
}

static void name_critical_ranks(struct model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        struct rank_model *rank = &model->ranks[i];

        for (const struct rank_step *own = rank->steps.items; own < ARRAY_END(rank->steps); own++) {
            struct job_step *step = &model->steps.items[own->step];

            if (model_is_steady(model, own))
                rank->parts[PART_CRITICAL] +=
                    own->parts[PART_CRITICAL] / (int64_t)model_steady_steps(model);
            if (own->parts[PART_CRITICAL] > step->critical_ns) {
                step->critical_ns = own->parts[PART_CRITICAL];
                step->critical_rank = (int64_t)i;
            }
        }
    }
}

bool path_find(struct model *model)
{
    size_t *ahead = calloc(model->rank_count + 1, sizeof(*ahead));
    int64_t end_ns = -1;
    uint32_t last = 0;

    for (uint32_t i = 0; ahead && i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];

        ahead[i] = rank->points.count;
        if (rank->begins.count && rank->points.items[ahead[i] - 1].time_ns > end_ns) {
            end_ns = rank->points.items[ahead[i] - 1].time_ns;
            last = i;
        }
    }
    bool ok = ahead && (end_ns < 0 || walk(model, last, ahead));

    name_critical_ranks(model);
    free(ahead);
    return ok;
}
