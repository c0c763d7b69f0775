/* The critical path: from the job's end backward, along each rank until another held it up. */
#include <stdlib.h>

#include "analysis/steps/model.h"

int64_t path_cause_of(const struct model *model, const struct point *end)
{
    if (!end->members || end->hidden)
        return -1;
    struct operation operation = model_operation(model, end->index);
    size_t cause = end->index - end->place + end->members - 1;

    return operation.noticed_late || operation.ready_ns == operation.start_ns ||
                   model_operation(model, cause).rank == operation.rank
               ? -1
               : (int64_t)cause;
}

static int compare_points(const void *left, const void *right)
{
    return point_precedes(right, left) - point_precedes(left, right);
}

struct beginning path_beginning_of(const struct model *model, size_t operation, size_t near)
{
    struct beginning found = {model_operation(model, operation), 0};
    struct extent points = model->ranks[found.operation.rank].points;
    struct point wanted = {found.operation.start_ns, .index = (uint32_t)operation,
                           .kind = POINT_BEGIN};
    size_t count = paged_array_count_up_to(model->points, points.first, points.count, near, &wanted,
                                           compare_points);

    found.point = MAX(count, 1) - 1;
    return found;
}

static void add_stretch(struct model *model, struct stretch stretch)
{
    const struct rank_model *rank = &model->ranks[stretch.rank];

    for (size_t i = steps_begun_by(model, stretch.rank, stretch.end_ns); i--;) {
        struct rank_step *step = paged_array_change(model->rank_steps, rank->steps.first + i);
        struct stretch part = stretch;

        if (step->end_ns <= stretch.start_ns)
            return;
        part.start_ns = MAX(part.start_ns, step->start_ns);
        part.end_ns = MIN(part.end_ns, step->end_ns);
        if (part.end_ns <= part.start_ns || step->parts[PART_SUMMARISED])
            continue;
        step->parts[PART_CRITICAL] += part.end_ns - part.start_ns;
        if (step->step == model->typical_step)
            PAGED_ARRAY_PUSH(model->path, struct stretch, part);
    }
}

/* Where the path goes on from an end: at its cause, unless the walk has passed that. */
static struct beginning go_back(const struct model *model, const struct point *end, size_t rank,
                                const size_t *ahead)
{
    int64_t cause = path_cause_of(model, end);

    if (cause >= 0) {
        size_t left = ahead[model_operation(model, (size_t)cause).rank];
        struct beginning found = path_beginning_of(model, (size_t)cause, left);

        if (found.point < left)
            return found;
    }
    return path_beginning_of(model, end->index, ahead[rank]);
}

/* `ahead` is, for each rank, how many of its points the walk has yet to pass. */
static void walk(struct model *model, uint32_t rank, int64_t now_ns, size_t *ahead)
{
    while (ahead[rank] && !model->pager.failure) {
        struct point point = model_point(model, &model->ranks[rank], --ahead[rank]);

        if (!point_is_end(&point) || point.hidden)
            continue;
        struct operation operation = model_operation(model, point.index);

        if (operation.noticed_late)
            continue;
        struct joint joint = model_joint(model, operation.joint);
        struct beginning cause = go_back(model, &point, rank, ahead);

        add_stretch(model, (struct stretch){rank, point.time_ns, now_ns, OP_NONE, UNKNOWN});
        add_stretch(model, (struct stretch){rank, operation.ready_ns, point.time_ns, joint.op,
                                            joint.bytes});
        rank = cause.operation.rank;
        ahead[rank] = cause.point;
        now_ns = cause.operation.start_ns;
    }
    add_stretch(model, (struct stretch){rank, 0, now_ns, OP_NONE, UNKNOWN});
}

static void name_critical_ranks(struct model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        struct rank_model *rank = &model->ranks[i];

        for (size_t at = 0; at < rank->steps.count; at++) {
            struct rank_step own = model_rank_step(model, rank, at);
            int64_t critical_ns = own.parts[PART_CRITICAL];

            if (at >= rank->first_steady)
                rank->parts[PART_CRITICAL] += critical_ns / (int64_t)model_steady_steps(model);
            if (critical_ns && critical_ns > model_step(model, own.step).critical_ns) {
                struct job_step *step = paged_array_change(model->steps, own.step);

                step->critical_ns = critical_ns;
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

    if (!ahead)
        return false;
    for (uint32_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];

        ahead[i] = rank->points.count;
        if (rank->operations && model_point(model, rank, ahead[i] - 1).time_ns > end_ns) {
            end_ns = model_point(model, rank, ahead[i] - 1).time_ns;
            last = i;
        }
    }
    if (end_ns >= 0)
        walk(model, last, end_ns, ahead);
    name_critical_ranks(model);
    free(ahead);
    return true;
}
