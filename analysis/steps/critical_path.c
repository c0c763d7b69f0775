/* Finds the critical path. It starts at the job's end and runs backward along one rank, until an
 * operation held that rank up. There it jumps to the partner whose late start was waited for, and
 * goes on along that rank. */
#include <stdlib.h>

#include "analysis/steps/model.h"

int64_t path_awaited_op(const struct step_model *model, const struct rank_point *end)
{
    if (!end->members || end->hidden)
        return -1;
    struct rank_op operation = model_op(model, end->index);
    /* Members are in the order of their starts, so the last one that it needs came latest. */
    size_t awaited = end->index - end->position + end->members - 1;

    if (operation.noticed_late || operation.ready_ns == operation.start_ns)
        return -1;
    return model_op(model, awaited).rank == operation.rank ? -1 : (int64_t)awaited;
}

static int compare_points(const void *left, const void *right)
{
    return point_precedes(right, left) - point_precedes(left, right);
}

struct op_begin path_find_begin(const struct step_model *model, size_t operation, size_t near)
{
    struct op_begin found = {model_op(model, operation), 0};
    struct extent points = model->ranks[found.operation.rank].points;
    struct rank_point wanted = {found.operation.start_ns, .index = (uint32_t)operation,
                                .kind = POINT_BEGIN};
    size_t count = paged_array_count_up_to(model->points, points.first, points.count, near, &wanted,
                                           compare_points);

    found.point = MAX(count, 1) - 1;
    return found;
}

/* Adds a segment's time to each of its rank's steps that it overlaps. Only the part within the
 * typical step is kept in model->path. */
static void add_segment(struct step_model *model, struct path_segment segment)
{
    const struct rank_model *rank = &model->ranks[segment.rank];

    for (size_t i = steps_begun_by(model, segment.rank, segment.end_ns); i--;) {
        struct rank_step *step = paged_array_change(model->rank_steps, rank->steps.first + i);
        struct path_segment part = segment;

        if (step->end_ns <= segment.start_ns)
            return;
        part.start_ns = MAX(part.start_ns, step->start_ns);
        part.end_ns = MIN(part.end_ns, step->end_ns);
        if (part.end_ns <= part.start_ns || step->parts[PART_SUMMARISED])
            continue;
        step->parts[PART_CRITICAL] += part.end_ns - part.start_ns;
        if (step->step == model->typical_step)
            PAGED_ARRAY_PUSH(model->path, struct path_segment, part);
    }
}

/* Returns where the path continues from an operation's end: at the begin of the operation that it
 * waited for, or at its own begin if there is none or the walk has already passed it. */
static struct op_begin go_back(const struct step_model *model, const struct rank_point *end,
                               size_t rank, const size_t *ahead)
{
    int64_t cause = path_awaited_op(model, end);

    if (cause >= 0) {
        size_t left = ahead[model_op(model, (size_t)cause).rank];
        struct op_begin found = path_find_begin(model, (size_t)cause, left);

        if (found.point < left)
            return found;
    }
    return path_find_begin(model, end->index, ahead[rank]);
}

/* Walks backward from the last point of `rank`. `ahead` counts, for each rank, the points that the
 * walk has not yet passed. */
static void walk(struct step_model *model, uint32_t rank, int64_t now_ns, size_t *ahead)
{
    while (ahead[rank] && !model->pager.failure) {
        struct rank_point point = model_point(model, &model->ranks[rank], --ahead[rank]);

        if (!point_is_end(&point) || point.hidden)
            continue;
        struct rank_op operation = model_op(model, point.index);

        if (operation.noticed_late)
            continue;
        struct graph_transfer transfer = model_transfer(model, operation.transfer);
        struct op_begin cause = go_back(model, &point, rank, ahead);

        add_segment(model, (struct path_segment){rank, point.time_ns, now_ns, OP_NONE, UNKNOWN});
        add_segment(model, (struct path_segment){rank, operation.ready_ns, point.time_ns,
                                                 transfer.op, transfer.bytes});
        rank = cause.operation.rank;
        ahead[rank] = cause.point;
        now_ns = cause.operation.start_ns;
    }
    add_segment(model, (struct path_segment){rank, 0, now_ns, OP_NONE, UNKNOWN});
}

/* Gives each rank its mean time on the path, and each step the rank that has the most. */
static void name_critical_ranks(struct step_model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        struct rank_model *rank = &model->ranks[i];

        for (size_t at = 0; at < rank->steps.count; at++) {
            struct rank_step own = model_rank_step(model, rank, at);
            int64_t critical_ns = own.parts[PART_CRITICAL];

            if (own.is_steady)
                rank->parts[PART_CRITICAL] += critical_ns / (int64_t)model_steady_steps(model);
            if (critical_ns && critical_ns > model_step(model, own.step).critical_ns) {
                struct job_step *step = paged_array_change(model->steps, own.step);

                step->critical_ns = critical_ns;
                step->critical_rank = (int64_t)i;
            }
        }
    }
}

bool path_find(struct step_model *model)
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
